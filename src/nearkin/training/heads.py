"""The class head of a run: its defaults, and building it if it fits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nearkin.errors import require
from nearkin.kernels.counting import multiply_adds
from nearkin.kernels.hardware import FLOAT_TYPES
from nearkin.losses.margin_softmax import START_DEVIATION, MarginSoftmax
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
_LOWEST_RATE_WITH_CELLS = 0.005  # near negatives then do most of the work
_MOST_HEAD_SHARE = 0.75  # of a step's arithmetic
_CELL_SIZE = 8
_MOST_CELL_VALUES = 1 << 30  # of the centres; making cells then takes 3 GB on every rank
_FIRST_MOVE = 3  # times the length of a random centre


def resolve_head(request: Request, setup: Setup, classes: int, *, starts_random: bool) -> Head:
    """`starts_random` says that the centres of very many classes get no start from the data."""
    scale = request.resolve("scale", default_scale(classes))
    # A given rate is meant for the backbone's optimiser, and every resumed run gives one.
    suits_plain = starts_random and classes > 2 * _CHEAP_CLASSES and "head_lr" not in request
    if request.resolve("head_optimizer", "plain" if suits_plain else "same") == "plain":
        head_lr = plain_head_lr(setup.embedder.dim, setup.batches.images_per_step, scale)
    else:
        sgd_rate = request.given.get("lr", default_sgd_rate(setup.is_pretrained))
        head_lr = {"adamw": 2e-2, "sgd": sgd_rate}.get(setup.optimization.optimizer, 0.1)
    suits_cells = suits_plain and classes * setup.embedder.dim <= _MOST_CELL_VALUES
    rate = default_sample_rate(classes)
    if suits_cells and request.given.get("near_negatives") != 0 and "sample_rate" not in request:
        embedder = setup.embedder.eval()
        blank = torch.zeros(1, 3, *embedder.spec.size, device=embedder.device)
        network = multiply_adds(embedder.features, blank)
        rate = sample_rate_beside(network, classes, embedder.dim, setup.batches.batch_size)
    is_sampled = request.resolve("sample_rate", rate) < 1
    cell_size = _CELL_SIZE if suits_cells and is_sampled else 0
    # Commands and saved runs that name their cells have always had the full softmax's weights.
    weighs = bool(request.given.get("near_negatives"))
    head = request.resolve_group(
        Head, near_negatives=cell_size, weigh_negatives=weighs, head_lr=head_lr
    )
    require(
        not head.near_negatives or head.sample_rate < 1,
        "--near-negatives needs a --sample-rate below 1. At 1 every class is a negative already.",
    )
    return head


def default_scale(classes: int) -> float:
    """The target logit must outweigh a sum over all classes, whose logarithm grows with them."""
    return float(max(_LOWEST_SCALE, round(2.3 * math.log(classes))))


def plain_head_lr(dim: int, images_per_step: int, scale: float) -> float:
    """A class's first image then replaces its random centre, and later ones refine it.

    Each step lengthens the centre, which slows the next: a running mean, with no state to keep.
    """
    squared_length = dim * START_DEVIATION**2
    return _FIRST_MOVE * squared_length * images_per_step / scale


def default_sample_rate(classes: int) -> float:
    if classes <= 2 * _CHEAP_CLASSES:
        return 1.0
    rate = max(_LOWEST_SAMPLE_RATE, _CHEAP_CLASSES / classes)
    return math.ceil(rate * 100) / 100


def sample_rate_beside(network: float, classes: int, dim: int, batch_size: int) -> float:
    """With near negatives, for a network of so many multiply-adds. A tiny one gets a lower rate."""
    affordable = network * _MOST_HEAD_SHARE / (1 - _MOST_HEAD_SHARE) / dim  # classes
    near = batch_size * (1 + _CELL_SIZE)
    rate = round((affordable - near) / classes, 3)
    return min(default_sample_rate(classes), max(_LOWEST_RATE_WITH_CELLS, rate))


def create_head(setup: Setup, settings: Head, classes: int) -> MarginSoftmax:
    """The head, if it fits in memory. Collective."""
    device = setup.embedder.device
    same_tables = 2 if setup.optimization.optimizer == "adamw" else 1
    plan = HeadPlan(
        num_classes=classes,
        dim=setup.embedder.dim,
        sub_centers=settings.sub_centers,
        optimizer_tables=0 if settings.head_optimizer == "plain" else same_tables,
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
        near_negatives=settings.near_negatives,
        weigh_negatives=settings.weigh_negatives,
        label_smoothing=settings.label_smoothing,
        sub_centers=settings.sub_centers,
        filter_above=settings.filter_above,
        sampled_features=settings.sampled_features,
        precision=setup.updates.precision,
        seed=setup.batches.seed,
    )


def head_tables(head: MarginSoftmax) -> dict[str, range]:
    """A method's `tables`, if it keeps this as its `head`."""
    names = ["head.centers"] if head.near is None else ["head.centers", "head.near.cells"]
    return dict.fromkeys(names, head.rows)


@torch.no_grad()
def start_centers(head: MarginSoftmax, means: Tensor) -> None:
    """Add every class's unit mean to the small random start, which keeps sub-centres apart."""
    own = means[head.rows.start : head.rows.stop].to(head.centers.device)
    head.centers.add_(own if head.centers.ndim == 2 else own[:, None])
