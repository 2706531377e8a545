"""Backbones by name. To add a kind, give its prefix a line in `BACKBONES`."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from nearkin.errors import InputError, require
from nearkin.models.backbones import dinov2
from nearkin.models.backbones.base import Backbone
from nearkin.models.backbones.repositories import CONFIG_FILE, Repository
from nearkin.models.backbones.timm_models import PublishedTimmBackbone, TimmBackbone, is_timm_name
from nearkin.models.backbones.transformers_configs import describe_repository, find_processor
from nearkin.models.backbones.transformers_models import TransformersBackbone
from nearkin.models.backbones.user_module import MODULE_PREFIX, ModuleBackbone

# Each is called with the whole name. A name without a prefix is timm's.
BACKBONES: dict[str, Callable[[str], Backbone]] = {"": TimmBackbone}

_HUB_PREFIXES = ("hf-hub", "hf_hub")
_FOLDER_PREFIX = "local-dir"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_MODEL_SUFFIXES = (".safetensors", ".onnx")


def find_backbone(
    name: str, module: nn.Module | None = None, description: str | None = None
) -> Backbone:
    """The backbone that a name stands for. That of a user's own module needs the module too.

    With a published backbone's `description`, as a model file stores it, nothing else is read.
    """
    if name.startswith(MODULE_PREFIX):
        return ModuleBackbone(name, module)
    if module is not None:
        raise InputError(f"This model's backbone is {name}, not a module. Leave out `backbone`.")
    if description is not None:
        return _published(name, json.loads(description), Repository(name, is_local=True))
    if repository := _find_repository(name):
        return _published(name, _describe(repository), repository)
    prefix, colon, _ = name.partition(":")
    require(
        not colon or prefix in BACKBONES,
        f"There is no kind of backbone called {prefix}. Give a timm model's name, "
        "hf-hub:OWNER/NAME, local-dir:PATH, or a transformers model's OWNER/NAME or folder.",
    )
    return BACKBONES[prefix if colon else ""](name)


def names_published_backbone(model: str) -> bool:
    """Whether a MODEL argument is one, rather than a run, a model file or a mistyped path."""
    path = Path(model)
    if model.partition(":")[0] in (*_HUB_PREFIXES, _FOLDER_PREFIX):
        return True
    if path.exists():
        return (path / CONFIG_FILE).is_file() and not (path / "run.json").exists()
    looks_like_path = path.parent.exists() or path.suffix.lower() in _MODEL_SUFFIXES
    return bool(_HUB_NAME.fullmatch(model)) and not looks_like_path


def _find_repository(name: str) -> Repository | None:
    prefix, colon, place = name.partition(":")
    if colon and prefix in _HUB_PREFIXES:
        return Repository(place, is_local=False)
    if colon and prefix == _FOLDER_PREFIX:
        require(Path(place).is_dir(), f"{place} is not a folder. Give local-dir: a model's folder.")
        return Repository(place, is_local=True)
    if is_timm_name(name):
        return None
    if Path(name).is_dir():
        return Repository(name, is_local=True)
    if _HUB_NAME.fullmatch(name):
        return Repository(name, is_local=False)
    require(colon or Path(name).name == name, f"{name} is not a folder. Give a model's folder.")
    return None


def _describe(repository: Repository) -> dict[str, Any]:
    """Its config says which library saved it, so the name need not."""
    config = repository.read_config()
    if "architecture" in config and config.get("model_type", "timm_wrapper") == "timm_wrapper":
        return PublishedTimmBackbone.describe(config)
    require(
        "model_type" in config,
        f"The {CONFIG_FILE} of {repository.place} is neither timm's nor transformers'.",
    )
    processor_file = find_processor(repository)
    description = describe_repository(repository, config, processor_file)
    if config["model_type"] in dinov2.MODEL_TYPES:
        return description
    return TransformersBackbone(repository.place, description, repository).corrected(processor_file)


def _published(name: str, description: dict[str, Any], repository: Repository) -> Backbone:
    if "architecture" in description:
        return PublishedTimmBackbone(name, description, repository)
    if description["config"]["model_type"] in dinov2.MODEL_TYPES:
        return dinov2.Dinov2Backbone(name, description, repository)
    return TransformersBackbone(name, description, repository)
