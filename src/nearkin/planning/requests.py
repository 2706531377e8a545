"""From the arguments of `train` or `compress` to a request and its inputs."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from torch import nn

from nearkin.data.readers import Data, as_data_sets, is_path
from nearkin.embedding.model import Model
from nearkin.errors import needs_extra, require
from nearkin.files import PathLike
from nearkin.models.backbones.user_module import name_of_module
from nearkin.planning.plan import OBJECT_PREFIX, Inputs
from nearkin.settings.config import requested_settings
from nearkin.settings.request import PLACES, Options, Request
from nearkin.settings.train import SETTINGS_OF_A_MODEL


def read_request(
    data: Data,
    keywords: Mapping[str, Any],
    options: Options,
    recipe: str | None = None,
    config: PathLike | None = None,
) -> tuple[Request, Inputs]:
    sets = as_data_sets(data)
    require(sets, "data is empty. Give at least one folder, table or data set of images.")
    objects = {name: value for name, value in keywords.items() if _is_object(name, value)}
    texts = {name: _stand_in(name, value) for name, value in objects.items()}
    given = requested_settings({**keywords, **texts}, options, recipe, config)
    if given.get("log_to") == "tensorboard":
        require(find_spec("tensorboard"), needs_extra("--log-to tensorboard", "tensorboard"))
    has_preset = recipe is not None or config is not None
    is_model_open = not has_preset and given.keys().isdisjoint(SETTINGS_OF_A_MODEL)
    return Request(given, options), Inputs(sets, objects, is_model_open)


def _is_object(name: str, value: object) -> bool:
    if name == "backbone":
        require(
            value is None or isinstance(value, str | os.PathLike | nn.Module),
            f"backbone must be a name or a torch.nn.Module; got {type(value).__name__}.",
        )
        return isinstance(value, nn.Module)
    if name == "weights":
        return isinstance(value, Model)
    return name in PLACES and value is not None and not is_path(value)


def _stand_in(name: str, value: Any) -> str:
    if name == "backbone":
        return name_of_module(value)
    return OBJECT_PREFIX + (value.space_id if name == "weights" else type(value).__name__)
