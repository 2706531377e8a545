"""The model that a run starts from."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import PRESETS
from nearkin.distributed.messages import failing_together
from nearkin.embedding.model import Model, load_embedder
from nearkin.embedding.opening import open_saved, read_trained_classes
from nearkin.errors import InputError, require
from nearkin.models.backbones import find_backbone
from nearkin.models.backbones.base import Backbone, description_of, fit_to_patches
from nearkin.models.checking import checked
from nearkin.models.embedder import Embedder
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import NONE, TrainedClasses
from nearkin.planning.plan import Inputs
from nearkin.progress import log
from nearkin.seeds import derive_seed
from nearkin.settings.groups import Architecture
from nearkin.settings.request import Request
from nearkin.settings.train import QUICK_BACKBONE

_DIM = 512
_STAGES = 2
_FROZEN_STAGES = 3
_MOST_TOKEN_STAGES = 4
_WEIGHTS_HINT = "--weights takes pretrained, none or an earlier model."


def inherited_classes(request: Request, inputs: Inputs) -> TrainedClasses:
    """Those that the starting model and its ancestors trained on."""
    weights = inputs.value_of("weights", request.resolve("weights"))
    if isinstance(weights, Model):
        return weights.metadata.trained_classes
    try:
        return NONE if weights in ("pretrained", "none") else read_trained_classes(weights)
    except InputError as error:
        raise InputError(f"{_WEIGHTS_HINT} {error}") from error


def create_starting_model(
    request: Request, inputs: Inputs, preset: str, typical_size: Callable[[], Size]
) -> Embedder:
    """`typical_size` gives that of the images, and is called only if it matters. Collective."""
    weights = request.resolve("weights")
    is_new = weights in ("pretrained", "none")
    size = typical_size() if is_new and "size" not in request else None
    torch.default_generator.manual_seed(derive_seed(request.resolve("seed"), "model"))
    with failing_together():
        if is_new:
            return _from_backbone(request, inputs, preset, size)
        return _from_earlier_model(request, inputs, inputs.value_of("weights", weights))


def rebuild_model(request: Request, inputs: Inputs, spec: ModelSpec) -> Embedder:
    """A resumed run's model. Its checkpoint brings the weights."""
    request.resolve_group(Architecture)
    module = inputs.objects.get("backbone")
    if module is None and "weights" in inputs.objects:
        return Embedder(spec, adapter=inputs.objects["weights"].module.adapter)
    return Embedder(spec, adapter=find_backbone(spec.backbone, module, spec.description))


def _from_backbone(
    request: Request, inputs: Inputs, preset: str, typical_size: Size | None
) -> Embedder:
    name = request.resolve("backbone", QUICK_BACKBONE)
    adapter = find_backbone(name, inputs.objects.get("backbone"))
    preprocessing = adapter.preprocessing
    pooling = request.resolve("pooling", _default_pooling(request, adapter))
    architecture = request.resolve_group(
        Architecture,
        size=typical_size and _default_size(adapter, typical_size, preset),
        pooling=pooling,
        stages=None if "stages" in request else _default_stages(request, adapter, pooling),
        last_stride=2,
        dim=_DIM if request.resolve("neck", "linear") == "linear" else None,
    )
    spec = ModelSpec(
        resize=PRESETS[preset].resize_rule,
        mean=preprocessing.mean,
        std=preprocessing.std,
        description=description_of(adapter),
        **vars(_fitted(architecture, adapter)),
    )
    return checked(Embedder(spec, request.resolve("weights") == "pretrained", adapter))


def _default_pooling(request: Request, adapter: Backbone) -> str:
    """A pretrained ViT's patches and earlier blocks hold detail that its class token has lost."""
    suits_tokens = (
        request.resolve("weights") == "pretrained"
        and request.resolve("neck", "linear") == "linear"
        and request.given.get("stages", _STAGES) <= _MOST_TOKEN_STAGES
    )
    return "tokens" if suits_tokens and adapter.has_class_token else "backbone"


def _default_stages(request: Request, adapter: Backbone, pooling: str) -> int:
    if pooling != "tokens":
        return min(_STAGES, adapter.count_stages())
    return _FROZEN_STAGES if request.resolve("tune") == "neck" else _STAGES


def _fitted(architecture: Architecture, adapter: Backbone) -> Architecture:
    size = fit_to_patches(architecture.size, adapter.patch_size)
    return dataclasses.replace(architecture, size=size)


def _default_size(adapter: Backbone, typical_size: Size, preset: str) -> Size:
    native = adapter.preprocessing.size[1]
    if adapter.preprocessing.is_size_fixed and adapter.patch_size is None:
        return native, native
    if preset == "people":
        return 256, 128
    stride = adapter.patch_size or 32
    side = min(native, stride * math.ceil(max(typical_size) / stride))
    return side, side


def _from_earlier_model(request: Request, inputs: Inputs, weights: Any) -> Embedder:
    try:
        if isinstance(weights, Model):
            earlier, _ = load_embedder(weights)
        else:
            earlier, _ = open_saved(weights, inputs.objects.get("backbone"))
    except InputError as error:
        raise InputError(f"{_WEIGHTS_HINT} {error}") from error
    old = earlier.spec
    neck = "linear" if old.neck == "none" else old.neck  # a bare backbone has none
    is_linear = request.resolve("neck", neck) == "linear"
    defaults = dataclasses.asdict(old) | {"dim": earlier.dim if is_linear else None}
    architecture = request.resolve_group(Architecture, **defaults)
    require(
        architecture.backbone.split(".")[0] == old.backbone.split(".")[0],
        f"--weights is a {old.backbone}, not a {architecture.backbone}. Leave out --backbone.",
    )
    if architecture.size != old.size:
        architecture = _fitted(architecture, earlier.adapter)
    embedder = Embedder(dataclasses.replace(old, **vars(architecture)), adapter=earlier.adapter)
    try:
        embedder.backbone.load_state_dict(earlier.backbone.state_dict())
    except RuntimeError as error:
        raise InputError(
            f"{old.backbone} has weights that are tied to its input size. Leave out --size."
        ) from error
    layers = ("pooling", "stages", "neck")
    has_same_layers = all(getattr(architecture, name) == getattr(old, name) for name in layers)
    if has_same_layers and embedder.dim == earlier.dim:
        embedder.load_state_dict(earlier.state_dict())
    else:
        log.info("The neck differs from that of --weights, so it starts afresh.")
    return embedder
