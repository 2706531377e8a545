"""The model that a new run starts from."""

import dataclasses
import math
from typing import Any

from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import PRESETS
from nearkin.errors import InputError, require
from nearkin.models.backbones import count_stages, describe_backbone
from nearkin.models.embedder import Embedder, ModelSpec
from nearkin.models.model_file import load_model
from nearkin.progress import log
from nearkin.settings.train import DEFAULT_BACKBONE, TrainSettings, fill

_DIM, _STAGES = 512, 2
_ARCHITECTURE = ("backbone", "size", "pooling", "stages", "last_stride", "neck", "dim")


def create_starting_model(
    settings: TrainSettings, typical_size: Size
) -> tuple[Embedder, TrainSettings]:
    """The model, and the settings with its architecture filled in."""
    if settings.weights in ("pretrained", "none"):
        embedder = _from_timm(settings, typical_size)
    else:
        embedder = _from_earlier_run(settings)
    chosen = {name: getattr(embedder.spec, name) for name in _ARCHITECTURE}
    return embedder, fill(settings, **{**chosen, "dim": embedder.dim})


def _from_timm(settings: TrainSettings, typical_size: Size) -> Embedder:
    name = settings.backbone or DEFAULT_BACKBONE
    record = describe_backbone(name)
    size = settings.size or _default_size(record, typical_size, settings.augment)
    stages = settings.stages or min(_STAGES, count_stages(name))
    settings = fill(
        settings,
        backbone=name,
        size=size,
        stages=stages,
        pooling="backbone",
        neck="linear",
        last_stride=2,
    )
    settings = fill(settings, dim=_DIM if settings.neck == "linear" else None)
    resize = PRESETS[settings.augment].resize_rule
    spec = ModelSpec(
        resize=resize, mean=record["mean"], std=record["std"], **_architecture(settings)
    )
    return Embedder(spec, pretrained=settings.weights == "pretrained")


def _default_size(record: dict[str, Any], typical_size: Size, augment: str) -> Size:
    native = record["input_size"][-1]
    if augment == "people" and not record["fixed_input_size"]:
        return 256, 128
    side = min(native, 32 * math.ceil(max(typical_size) / 32))
    return (native, native) if record["fixed_input_size"] else (side, side)


def _from_earlier_run(settings: TrainSettings) -> Embedder:
    try:
        earlier, _ = load_model(settings.weights)
    except InputError as error:
        raise InputError(
            f"--weights takes pretrained, none or an earlier model. {error}"
        ) from error
    old = earlier.spec
    require(
        (settings.backbone or old.backbone).split(".")[0] == old.backbone.split(".")[0],
        f"{settings.weights} is a {old.backbone}, not a {settings.backbone}. Leave out --backbone.",
    )
    settings = fill(settings, **{k: getattr(old, k) for k in _ARCHITECTURE if k != "dim"})
    settings = fill(settings, dim=earlier.dim if settings.neck == "linear" else None)
    embedder = Embedder(dataclasses.replace(old, **_architecture(settings)))
    try:
        embedder.backbone.load_state_dict(earlier.backbone.state_dict())
    except RuntimeError as error:
        raise InputError(
            f"{old.backbone} has weights that are tied to its input size. Leave out --size."
        ) from error
    same_layers = all(
        getattr(settings, k) == getattr(old, k) for k in ("pooling", "stages", "neck")
    )
    if same_layers and embedder.dim == earlier.dim:
        embedder.load_state_dict(earlier.state_dict())
    else:
        log.info(f"The neck differs from that of {settings.weights}, so it starts afresh.")
    return embedder


def _architecture(settings: TrainSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in _ARCHITECTURE}
