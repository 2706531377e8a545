"""From a run's settings to the parts that methods are made of."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Size, load_pixels_quickly
from nearkin.data.samplers.base import PlannedSampler
from nearkin.data.samplers.identities import CameraSampler, IdentitySampler, WeightedSetSampler
from nearkin.data.samplers.images import ClassBalancedSampler, ShuffledSampler
from nearkin.data.transforms.augment import PRESETS, STRONG_PRESETS, Augmentation
from nearkin.errors import require
from nearkin.kernels.hardware import FLOAT_TYPES
from nearkin.losses.margin_softmax import MarginSoftmax
from nearkin.losses.margins import AdaFace, ArcFace, CircleSoftmax, CosFace, Margin, NormSoftmax
from nearkin.losses.pairs import CircleLoss, MultiSimilarityLoss, NPairLoss, PairLoss, TripletLoss
from nearkin.optim.lars import LARC, LARS
from nearkin.optim.rows import RowAdamW, RowOptimizer, RowSGD
from nearkin.settings.train import LABEL_FREE, TrainSettings
from nearkin.training.memory_plan import SMALL_BYTES, HeadPlan, free_memory

_MARGINS: dict[str, Callable[..., Margin]] = {
    "softmax": lambda margin, **scale: NormSoftmax(**scale),
    "cosface": CosFace,
    "arcface": ArcFace,
    "circle": CircleSoftmax,
    "adaface": AdaFace,
}
_MOMENTUM, _BETAS = 0.9, (0.9, 0.99)
_MINING_MARGIN = 0.1
_AUGMENTATION_SETTINGS = ("erase", "min_area", "jitter", "hue", "greyscale", "blur", "solarize")
_BASE_BATCH = 256


def create_augmentation(settings: TrainSettings) -> Augmentation:
    presets = STRONG_PRESETS if settings.method in LABEL_FREE else PRESETS
    changes = _given(**{name: getattr(settings, name) for name in _AUGMENTATION_SETTINGS})
    return dataclasses.replace(presets[settings.augment], **changes)


def create_images(catalog: Catalog, size: Size, cache_bytes: float) -> ImageCache:
    """The images that augmentation starts from."""
    return ImageCache(
        lambda index: load_pixels_quickly(catalog.image(index), size),
        len(catalog),
        size,
        cache_bytes,
        catalog.skip,
    )


def create_sampler(settings: TrainSettings, catalog: Catalog) -> PlannedSampler:
    kind, labels, size = settings.sampler, catalog.labels.codes, settings.batch_size or 0
    options: dict[str, Any] = {"seed": settings.seed, "draws_per_epoch": settings.draws_per_epoch}
    if kind in ("shuffled", "ordered"):
        return ShuffledSampler(len(catalog), size, shuffle=kind == "shuffled", **options)
    if kind == "balanced":
        return ClassBalancedSampler(labels, size, **options)
    options["images_per_identity"] = settings.images_per_identity
    if kind == "camera":
        return CameraSampler(labels, _complete_column(catalog, "camera"), size, **options)
    options["remainder"] = settings.remainder
    if kind == "identity":
        return IdentitySampler(labels, size, **options)

    name = "camera" if settings.cameras_as_domains else "domain"
    names = getattr(catalog, f"{name}s").names
    sets = names[_complete_column(catalog, name)]
    weights = (settings.set_weights or ()) if kind == "sets" else (1,) * len(names)
    require(
        len(weights) == len(names),
        f"--sampler sets needs --set-weights with one weight for each {name}, "
        f"in this order: {', '.join(names)}.",
    )
    options["draws_per_epoch"] = settings.draws_per_epoch or len(catalog)
    return WeightedSetSampler(labels, sets, dict(zip(names, weights, strict=True)), size, **options)


def _complete_column(catalog: Catalog, name: str) -> NDArray[np.int32]:
    codes: NDArray[np.int32] = getattr(catalog, f"{name}s").codes
    other_way = ", or give several DATA arguments" if name == "domain" else ""
    require(
        (codes != MISSING).all(),
        f"This sampler needs a {name} for every image. Add a `{name}` column{other_way}.",
    )
    return codes


def create_head(
    settings: TrainSettings, num_classes: int, dim: int, device: torch.device
) -> MarginSoftmax:
    """The head, if it fits in memory. Collective."""
    rate, tables = settings.sample_rate or 1.0, 2 if settings.optimizer == "adamw" else 1
    copy_bytes = FLOAT_TYPES[settings.precision].itemsize if device.type == "cuda" else 0
    plan = HeadPlan(
        num_classes, dim, settings.sub_centers, tables, rate, settings.accumulate, copy_bytes
    )
    if plan.bytes_per_rank(1) > SMALL_BYTES:
        plan.check(free_memory(device))
    return create_unchecked_head(settings, num_classes, dim)


def create_unchecked_head(settings: TrainSettings, num_classes: int, dim: int) -> MarginSoftmax:
    return MarginSoftmax(
        num_classes,
        dim,
        _MARGINS[settings.loss](**_given(scale=settings.scale), margin=settings.margin),
        sample_rate=settings.sample_rate or 1.0,
        label_smoothing=settings.label_smoothing,
        sub_centers=settings.sub_centers,
        filter_above=settings.filter_above,
        sampled_features=settings.sampled_features,
        precision=settings.precision,
        seed=settings.seed,
    )


@torch.no_grad()
def start_centers(head: MarginSoftmax, means: Tensor) -> None:
    """Add every class's unit mean to the small random start, which keeps sub-centres apart."""
    own = means[head.rows.start : head.rows.stop].to(head.centers.device)
    head.centers.add_(own if head.centers.ndim == 2 else own[:, None])


def set_backbone_mode(backbone: nn.Module, settings: TrainSettings, step: int) -> bool:
    """Put what is frozen at this step in evaluation mode. Returns whether the weights train."""
    trains = step >= settings.freeze_steps
    backbone.train(trains)
    if settings.freeze_norms:
        for layer in backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
    return trains


def create_pair_loss(settings: TrainSettings) -> PairLoss | None:
    kind, mining = settings.pair_loss, settings.pair_mining
    margin, scale = settings.pair_margin, settings.pair_scale
    if kind == "none":
        return None
    allowed = {"triplet": ("hard", "soft"), "circle": ("none",)}.get(kind, ("none", "hard"))
    require(mining in allowed, f"--pair-loss {kind} takes --pair-mining {' or '.join(allowed)}.")
    if kind == "triplet":
        return TripletLoss(
            **({"margin": None} if margin == 0 else _given(margin=margin)), mining=mining
        )
    if kind == "circle":
        return CircleLoss(**_given(scale=scale, margin=margin))
    mining_margin = None if mining == "none" else _MINING_MARGIN if margin is None else margin
    if kind == "npair":
        return NPairLoss(**_given(scale=scale), mining_margin=mining_margin, seed=settings.seed)
    return MultiSimilarityLoss(**_given(beta=scale), mining_margin=mining_margin)


def create_optimizer(settings: TrainSettings, parameters: Iterable[Tensor]) -> Optimizer:
    """The optimiser of what all ranks replicate."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1]},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},  # norms and biases
    ]
    options = _given(lr=settings.lr, weight_decay=settings.weight_decay)
    if settings.base_lr is not None:
        images = (settings.batch_size or 0) * settings.accumulate
        options["lr"] = settings.base_lr * images / _BASE_BATCH
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=_BETAS, fused=True, **options)
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=_MOMENTUM, **options)
    return (LARS if settings.optimizer == "lars" else LARC)(trained, momentum=_MOMENTUM, **options)


def create_row_optimizer(settings: TrainSettings, tables: Iterable[Tensor]) -> RowOptimizer:
    """The optimiser of the class centres."""
    options = _given(lr=settings.head_lr, weight_decay=settings.weight_decay)
    if settings.optimizer == "adamw":
        return RowAdamW(tables, betas=_BETAS, **options)
    return RowSGD(tables, momentum=_MOMENTUM, **options)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
