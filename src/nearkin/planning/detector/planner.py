"""From a request to a detector's plan."""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from nearkin.data.holdout import Split
from nearkin.data.images.resizing import Size
from nearkin.distributed.messages import failing_together
from nearkin.errors import InputError, require
from nearkin.methods.detector import PRESET, DetectorTraining, Settings
from nearkin.models.backbones import find_backbone
from nearkin.models.backbones.base import Backbone, description_of
from nearkin.models.checkpoint_model import Damaged
from nearkin.models.embedder import Embedder
from nearkin.models.kinds import is_of_a_detector_run
from nearkin.models.metadata import spec_from_json
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import NONE
from nearkin.planning.completing import complete_plan
from nearkin.planning.detector.data import describe_frames, read_frames
from nearkin.planning.detector.scales import resolve_scales
from nearkin.planning.plan import EarlierStart, Inputs, Plan, RunData
from nearkin.seeds import derive_seed
from nearkin.settings.request import Request
from nearkin.training.checkpoints import Checkpoint, list_checkpoints
from nearkin.training.setup import LabelUse, Situation

_STAGES = 3  # in a CNN, strides 8, 16 and 32
_BATCH_SIZE = 8
_EPOCHS = 8
_VIEWS = (4_000, 40_000)  # the fewest and the most in a run
_LONGER_FROM_RANDOM = 3
_RATE = 3e-3
_HUE = 0.05


def plan_detector(
    request: Request, inputs: Inputs, device: torch.device, earlier: EarlierStart | None = None
) -> Plan[Settings]:
    """Collective."""
    data = read_frames(request, inputs, earlier)
    training, held_out, kind = data.split
    weights = request.resolve("weights")
    torch.default_generator.manual_seed(derive_seed(request.resolve("seed"), "model"))
    with failing_together():
        spec, state = (earlier.spec, None) if earlier else _earlier_detector(weights)
        name = request.resolve("backbone", spec and spec.backbone)
        require(
            spec is None or name == spec.backbone,
            f"--weights is a {spec and spec.backbone}, not a {name}. Leave out --backbone.",
        )
        description = spec.description if spec else None
        backbone = find_backbone(name, inputs.objects.get("backbone"), description)
        framing, view = resolve_scales(request, data, backbone)
        if spec is not None and framing.size:  # its weights are tied to that size
            framing, view = replace(framing, size=spec.size, tile=max(spec.size)), spec.size
        downloads = weights == "pretrained" and spec is None
        spec = earlier.spec if earlier else _spec(backbone, view)
        embedder = Embedder(spec, downloads, backbone).to(device)

    is_pretrained = weights != "none"
    views_per_frame = max(1, framing.area / math.prod(view))
    _choose_what_is_open(request, embedder, is_pretrained, len(training), views_per_frame)
    rate = (0.1 if embedder.has_batch_norm else 0.01) if is_pretrained else 1.0
    settings = Settings(training, held_out, framing, request.resolve("collages"), rate, state)
    run_data = RunData.of(data.sets, Split(training.catalog, None, kind), NONE)
    situation = Situation(training.catalog, LabelUse.IGNORED, embedder, is_pretrained, PRESET)
    plan = complete_plan(
        request, run_data, situation, "detector", DetectorTraining, lambda *_: settings
    )
    return replace(plan, notes=describe_frames(data.split))


def _choose_what_is_open(
    request: Request, embedder: Embedder, is_pretrained: bool, frames: int, views_per_frame: float
) -> None:
    """Resolved here first, these take the place of the defaults of `train`."""
    blocks = len(embedder.adapter.layers(embedder.backbone)) - 1
    request.resolve("tune", f"last-{blocks // 2}" if is_pretrained and blocks > 1 else "all")
    request.resolve("freeze_norms", is_pretrained)
    request.resolve("lr", _RATE)
    request.resolve("hue", _HUE)
    request.resolve("batch_size", min(_BATCH_SIZE, frames))
    views = request.resolve("draws_per_epoch", math.ceil(frames * views_per_frame))
    if "steps" not in request:
        fewest, most = _VIEWS
        total = min(most, max(fewest, _EPOCHS * views))
        total *= 1 if is_pretrained else _LONGER_FROM_RANDOM
        request.resolve("epochs", round(total / views, 2))


def _spec(backbone: Backbone, view: Size) -> ModelSpec:
    return ModelSpec(
        backbone.name,
        view,
        "stretch",
        backbone.preprocessing.mean,
        backbone.preprocessing.std,
        pooling="tokens" if backbone.has_class_token else "avg",
        stages=min(_STAGES, backbone.count_stages()),
        description=description_of(backbone),
    )


def _earlier_detector(weights: str) -> tuple[ModelSpec | None, dict[str, Tensor] | None]:
    """The spec and the weights in the newest checkpoint of the run that `--weights` names."""
    if weights in ("pretrained", "none"):
        return None, None
    run = Path(weights)
    checkpoints = list_checkpoints(run / "checkpoints")
    require(
        is_of_a_detector_run(run) and checkpoints,
        "--weights takes pretrained, none, or a run of `nearkin train-detector` with its "
        f"checkpoints; got {weights}.",
    )
    try:
        checkpoint = Checkpoint.open(checkpoints[0])
        tensors = checkpoint.read_shared()
    except Damaged as error:
        raise InputError(f"{checkpoints[0]} is damaged: {error}. Remove it.") from error
    state = {name: value for name, value in tensors.items() if name.startswith("network.")}
    return spec_from_json(checkpoint.manifest["model"]["spec"]), state
