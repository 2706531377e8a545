"""Resolving the settings that all methods share, for `train`, `distill` and `compress` alike."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from nearkin.data.catalog import Catalog
from nearkin.data.images.statistics import ImageStatistics, image_statistics
from nearkin.data.transforms.augment import Augmentation
from nearkin.distributed.messages import on_leader
from nearkin.kernels.hardware import choose_precision
from nearkin.models.tuning import add_lora, freeze_all_but_last
from nearkin.planning.sampling import resolve_sampler
from nearkin.progress import log
from nearkin.settings.groups import Batches, Length, Optimization, Tuning, Updates
from nearkin.settings.request import Request
from nearkin.training.method import Method
from nearkin.training.optimizers import BASE_BATCH, default_sgd_rate
from nearkin.training.setup import Defaults, Setup, Situation
from nearkin.training.solving import SolvedMethod

Statistics = Callable[[], ImageStatistics]

_ADJUSTMENTS = ("erase", "min_area", "degrees", "jitter", "hue", "greyscale", "blur", "solarize")
_WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 5e-4, "lars": 1e-6, "larc": 1e-6}


def lazy_statistics(catalog: Catalog) -> Statistics:
    """The images are looked at only if some setting depends on them. Calling it is collective."""
    return cache(lambda: on_leader(lambda: image_statistics(catalog)))


def resolve_preset(request: Request, statistics: Statistics) -> str:
    if "augment" in request or "augment" in request.resolved:
        return str(request.resolve("augment"))
    found = statistics()
    log.info(f"Chose --augment {found.augment} from the images: {found.reason}.")
    return str(request.resolve("augment", found.augment))


def resolve_setup(
    request: Request, method: type[Method[Any]], situation: Situation, cache_bytes: float
) -> Setup:
    """It also freezes what `--tune` keeps, which must happen before any optimiser is made."""
    if issubclass(method, SolvedMethod):  # so that any flags of gradient descent count as unused
        kept = {name: request.resolve(name) for name in ("seed", "tune")}
        backgrounds = request.resolved.get("backgrounds")
        request = Request(kept | {"steps": 1}, request.options)
        request.resolve("backgrounds", backgrounds)
    defaults = method.defaults(request, situation)
    tuning = _resolve_tuning(request, defaults)
    _apply_tuning(tuning, situation)
    sampler = resolve_sampler(request, situation.catalog, defaults.sampler)
    batches = request.resolve_group(Batches)
    steps_per_epoch = sampler.batches_per_epoch / batches.accumulate
    precision = choose_precision("auto", situation.embedder.device)
    return Setup(
        **vars(situation),
        sampler=sampler,
        augmentation=_resolve_augmentation(request, method.presets[situation.preset]),
        batches=batches,
        length=_resolve_length(request, defaults, situation.catalog, batches, steps_per_epoch),
        optimization=_resolve_optimization(request, defaults, situation, batches),
        updates=request.resolve_group(Updates, precision=precision),
        tuning=tuning,
        cache_bytes=cache_bytes,
    )


def _resolve_tuning(request: Request, defaults: Defaults) -> Tuning:
    tune = request.resolve("tune")
    return Tuning(
        freeze_steps=request.resolve("freeze_steps"),
        freeze_norms=request.resolve("freeze_norms", defaults.freeze_norms),
        tune=tune,
        layer_decay=request.resolve("layer_decay"),
        lora_rank=request.resolve("lora_rank") if tune == "lora" else None,
    )


def _apply_tuning(tuning: Tuning, situation: Situation) -> None:
    if tuning.tune == "all":
        return
    if not situation.is_pretrained:
        log.warning(f"With --weights none, what --tune {tuning.tune} freezes stays random.")
    if tuning.lora_rank is not None:
        add_lora(situation.embedder, tuning.lora_rank)
    elif tuning.tune == "neck":
        situation.embedder.backbone.requires_grad_(False)
    else:
        freeze_all_but_last(situation.embedder, int(tuning.tune.removeprefix("last-")))


def _resolve_augmentation(request: Request, preset: Augmentation) -> Augmentation:
    """Only what the user changed is saved, so that a config file still follows its preset."""
    changes = {field: request.resolve(field) for field in _ADJUSTMENTS}
    changes["backgrounds"] = request.resolved.get("backgrounds")  # only where there are boxes
    given = {field: value for field, value in changes.items() if value is not None}
    return dataclasses.replace(preset, **given)


def _resolve_length(
    request: Request, defaults: Defaults, catalog: Catalog, batches: Batches, steps_per_epoch: float
) -> Length:
    if "steps" in request:
        steps = request.resolve("steps")
        images_per_epoch = request.resolve("draws_per_epoch") or len(catalog)
        return Length(steps, steps * batches.images_per_step / images_per_epoch, steps_per_epoch)
    epochs = request.resolve("epochs", defaults.epochs)
    return Length(math.ceil(epochs * steps_per_epoch), epochs, steps_per_epoch)


def _resolve_optimization(
    request: Request, defaults: Defaults, situation: Situation, batches: Batches
) -> Optimization:
    kind = request.resolve("optimizer")
    if "base_lr" in request:
        rate = request.resolve("base_lr") * batches.images_per_step / BASE_BATCH
    else:
        rate = request.resolve("lr", defaults.lr or _default_rate(kind, situation, batches))
    decay = _WEIGHT_DECAYS[kind] if defaults.weight_decay is None else defaults.weight_decay
    return Optimization(kind, rate, request.resolve("weight_decay", decay))


def _default_rate(optimizer: str, situation: Situation, batches: Batches) -> float:
    if optimizer == "adamw":
        if situation.embedder.has_batch_norm:
            return 2e-3
        # Without batch norm (ViT, ConvNeXt), a rate that suits a ResNet erases what was pretrained.
        return 1e-4 if situation.embedder.lora_rank is None else 1e-3
    if optimizer == "sgd":
        return default_sgd_rate(situation.is_pretrained)
    return 0.3 * batches.batch_size / BASE_BATCH
