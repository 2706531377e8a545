"""Backbones by name. To add a kind, give its prefix a line in `BACKBONES`."""

from collections.abc import Callable

from torch import nn

from nearkin.errors import InputError
from nearkin.models.backbones.base import Backbone
from nearkin.models.backbones.timm_models import TimmBackbone
from nearkin.models.backbones.user_module import MODULE_PREFIX, ModuleBackbone

# Each is called with the whole name. A name without a prefix is timm's.
BACKBONES: dict[str, Callable[[str], Backbone]] = {"": TimmBackbone}


def find_backbone(name: str, module: nn.Module | None = None) -> Backbone:
    """The backbone that a name stands for. That of a user's own module needs the module too."""
    prefix, colon, _ = name.partition(":")
    if name.startswith(MODULE_PREFIX):
        return ModuleBackbone(name, module)
    if module is not None:
        raise InputError(f"This model's backbone is {name}, not a module. Leave out `backbone`.")
    if colon and prefix not in BACKBONES:
        raise InputError(f"There is no kind of backbone called {prefix}. Give a timm model's name.")
    return BACKBONES[prefix if colon else ""](name)
