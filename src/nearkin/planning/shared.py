"""Resolving the groups of settings that `train`, `distill` and `compress` share."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache

import torch

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split
from nearkin.data.images.loading import default_workers
from nearkin.data.images.statistics import ImageStatistics, image_statistics
from nearkin.data.samplers.base import PlannedSampler
from nearkin.data.transforms.augment import Augmentation
from nearkin.distributed.collectives import on_leader
from nearkin.distributed.ranks import local_world_size
from nearkin.kernels.hardware import choose_precision
from nearkin.progress import log
from nearkin.settings.groups import Batches, Length, Runtime, Updates
from nearkin.settings.request import Request

Statistics = Callable[[], ImageStatistics]

_ADJUSTMENTS = ("erase", "min_area", "jitter", "hue", "greyscale", "blur", "solarize")


def lazy_statistics(catalog: Catalog) -> Statistics:
    """The images are looked at only if some setting depends on them. Calling it is collective."""
    return cache(lambda: on_leader(lambda: image_statistics(catalog)))


def resolve_preset(request: Request, statistics: Statistics) -> str:
    if "augment" in request:
        return str(request.resolve("augment"))
    found = statistics()
    log.info(f"Chose --augment {found.augment} from the images: {found.reason}.")
    return str(request.resolve("augment", found.augment))


def resolve_augmentation(
    request: Request, presets: Mapping[str, Augmentation], name: str
) -> Augmentation:
    """Only what the user changed is saved, so that a config file still follows its preset."""
    changes = {field: request.resolve(field) for field in _ADJUSTMENTS}
    given = {field: value for field, value in changes.items() if value is not None}
    return dataclasses.replace(presets[name], **given)


def resolve_length(
    request: Request, batches: Batches, sampler: PlannedSampler, images: int, epochs: float
) -> Length:
    """`images` is the size of an epoch, and `epochs` the default length."""
    steps_per_epoch = sampler.batches_per_epoch / batches.accumulate
    if "steps" in request:
        steps = request.resolve("steps")
        return Length(steps, steps * batches.images_per_step / images, steps_per_epoch)
    epochs = request.resolve("epochs", epochs)
    return Length(math.ceil(epochs * steps_per_epoch), epochs, steps_per_epoch)


def resolve_updates(request: Request, device: torch.device) -> Updates:
    return request.resolve_group(Updates, precision=choose_precision("auto", device))


def resolve_runtime(request: Request) -> Runtime:
    for used_at_launch in {"device", "processes", "trials", "cache_dir"} & set(request.options):
        request.resolve(used_at_launch)
    return request.resolve_group(Runtime, workers=default_workers())


def divide_cache(runtime: Runtime, split: Split) -> tuple[float, float]:
    """This process's bytes for training images and for validation images."""
    total = runtime.cache_gb * 1e9 / local_world_size()
    held_out = sum(len(side) for side in (split.validation, split.gallery) if side is not None)
    share = held_out / (len(split.training) + held_out)
    return total * (1 - share), total * share
