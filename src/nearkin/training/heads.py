"""The class head of a run: its defaults, and building it if it fits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nearkin.kernels.hardware import FLOAT_TYPES
from nearkin.losses.margin_softmax import MarginSoftmax
from nearkin.losses.margins import AdaFace, ArcFace, CircleSoftmax, CosFace, Margin, NormSoftmax
from nearkin.settings.groups import Head
from nearkin.settings.request import Request
from nearkin.training.memory_plan import SMALL_BYTES, HeadPlan, free_memory
from nearkin.training.optimizers import default_sgd_rate
from nearkin.training.setup import Setup

_MARGINS: dict[str, Callable[..., Margin]] = {
    "softmax": lambda scale, margin: NormSoftmax(scale),
    "cosface": CosFace,
    "arcface": ArcFace,
    "circle": CircleSoftmax,
    "adaface": AdaFace,
}
_LOWEST_SCALE = 16
# Below twice this many classes the head costs little beside a backbone, so sampling gains nothing.
_CHEAP_CLASSES = 50_000
_LOWEST_SAMPLE_RATE = 0.1  # published accuracy holds down to here


def resolve_head(request: Request, setup: Setup, classes: int) -> Head:
    # The target logit must outweigh a sum over all classes, whose logarithm grows with them.
    scale = float(max(_LOWEST_SCALE, round(2.3 * math.log(classes))))
    sgd_rate = request.given.get("lr", default_sgd_rate(setup.is_pretrained))
    head_lr = {"adamw": 2e-2, "sgd": sgd_rate}.get(setup.optimization.optimizer, 0.1)
    return request.resolve_group(
        Head, scale=scale, sample_rate=default_sample_rate(classes), head_lr=head_lr
    )


def default_sample_rate(classes: int) -> float:
    if classes <= 2 * _CHEAP_CLASSES:
        return 1.0
    rate = max(_LOWEST_SAMPLE_RATE, _CHEAP_CLASSES / classes)
    return math.ceil(rate * 100) / 100


def create_head(setup: Setup, settings: Head, classes: int) -> MarginSoftmax:
    """The head, if it fits in memory. Collective."""
    device = setup.embedder.device
    plan = HeadPlan(
        num_classes=classes,
        dim=setup.embedder.dim,
        sub_centers=settings.sub_centers,
        optimizer_tables=2 if setup.optimization.optimizer == "adamw" else 1,
        sample_rate=settings.sample_rate,
        accumulate=setup.batches.accumulate,
        copy_bytes=FLOAT_TYPES[setup.updates.precision].itemsize if device.type == "cuda" else 0,
    )
    if plan.bytes_per_rank(1) > SMALL_BYTES:
        plan.check(free_memory(device))
    return create_unchecked_head(setup, settings, classes)


def create_unchecked_head(setup: Setup, settings: Head, classes: int) -> MarginSoftmax:
    return MarginSoftmax(
        classes,
        setup.embedder.dim,
        _MARGINS[settings.loss](scale=settings.scale, margin=settings.margin),
        sample_rate=settings.sample_rate,
        label_smoothing=settings.label_smoothing,
        sub_centers=settings.sub_centers,
        filter_above=settings.filter_above,
        sampled_features=settings.sampled_features,
        precision=setup.updates.precision,
        seed=setup.batches.seed,
    )


@torch.no_grad()
def start_centers(head: MarginSoftmax, means: Tensor) -> None:
    """Add every class's unit mean to the small random start, which keeps sub-centres apart."""
    own = means[head.rows.start : head.rows.stop].to(head.centers.device)
    head.centers.add_(own if head.centers.ndim == 2 else own[:, None])
