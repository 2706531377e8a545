"""Choosing a method, and the settings of those that need no labels. See docs/methods.md."""

import math
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.errors import require
from nearkin.progress import log
from nearkin.settings.train import TrainSettings, fill
from nearkin.settings.values import AUTO, flag

_MOSTLY_LABELLED = 0.8
_SMALL_DATA = 10_000  # images; fewer are soon memorised, so training must stay near its start
_MOST_SEARCHED = 200_000  # finding exact neighbours costs the square of this
_IMAGES_PER_CLUSTER = 16
_PROJECTORS = {"deepcluster": "1024-128", "vicreg": "1024-1024", "vicregl": "1024-1024"}


def choose_method(settings: TrainSettings, catalog: Catalog) -> TrainSettings:
    """A named method stays. `auto` picks by how much of the data is labelled, and says why."""
    if settings.method == AUTO:
        share = catalog.labels.counts().sum() / len(catalog)
        if catalog.num_classes < 2:
            method = "vicreg"
            reason = "there are no classes to train on, and no method measured better without them"
        elif share >= _MOSTLY_LABELLED:
            method, reason = "supervised", f"{share:.0%} of the images have a label"
        else:
            method = "cluster"
            reason = f"only {share:.0%} of the images have a label, and it trains on the rest too"
            settings = fill(settings, use_labels=True)
        log.info(f"Chose --method {method}: {reason}.")
        settings = fill(settings, method=method)
    require(
        not settings.use_labels or settings.method == "cluster",
        f"--use-labels is for --method cluster, not {settings.method}.",
    )
    return settings


def choose_label_free(
    settings: TrainSettings, catalog: Catalog, has_batch_norm: bool
) -> TrainSettings:
    """Call it once the length and the batch size are set."""
    method, images = settings.method, len(catalog)
    require(
        settings.sampler in ("shuffled", "ordered") and settings.pair_loss == "none",
        f"--method {method} has no classes for a sampler or a pair loss. Leave those out.",
    )
    require(
        not settings.neighbors or method == "vicreg", f"--neighbors is for vicreg, not {method}."
    )
    is_gentle = images < _SMALL_DATA and settings.weights != "none" and not settings.use_labels
    if is_gentle:
        settings = _stay_near_the_start(settings, images, has_batch_norm)
    drawn = (settings.steps or 0) * (settings.batch_size or 0) * settings.accumulate
    epochs = math.ceil(settings.epochs or drawn / (settings.draws_per_epoch or images))
    choices: dict[str, Any] = {"blend": 0.0, "use_labels": False}
    if method in _PROJECTORS:
        choices |= {"projector": _PROJECTORS[method], "rounds": epochs}
    if _takes_default_rate(settings, has_batch_norm):
        choices["lr"] = 1e-3
    if method == "vicreg":
        finds_neighbors = _SMALL_DATA <= images <= _MOST_SEARCHED and settings.weights != "none"
        choices["neighbors"] = 5 if finds_neighbors else 0
    elif method == "deepcluster":
        count = _expected_classes(settings, catalog)
        choices |= {"clusters": (count, count, max(2, count // 2)), "scale": 10.0}
        choices["small_views"] = 2 if settings.augment == "photos" else 0
    elif method == "cluster":
        uses_graph = is_gentle and settings.clusters is None and images >= 1000
        choices |= {"clustering": "graph" if uses_graph else "kmeans", "rounds": max(epochs, 4)}
        choices["clusters"] = (_expected_classes(settings, catalog),)
    settings = fill(settings, **choices)
    _check_clusters(settings, images)
    return settings


def _stay_near_the_start(
    settings: TrainSettings, images: int, has_batch_norm: bool
) -> TrainSettings:
    # Pretrained statistics fit photos, and a small set's own are worse. They do not fit drawings.
    suits_start = settings.augment != "drawings"
    chosen = fill(settings, freeze_norms=has_batch_norm and suits_start)
    chosen = fill(chosen, blend=0.5 if suits_start and not chosen.freeze_norms else 0.0)
    if _takes_default_rate(settings, has_batch_norm):
        chosen = fill(chosen, lr=3e-4)
    flags = [
        flag(name) + ("" if value is True else f" {value:g}")
        for name in ("lr", "freeze_norms", "blend")
        if (value := getattr(chosen, name)) and getattr(settings, name) is None
    ]
    if flags:
        log.info(f"Chose {' '.join(flags)}: with {images:,} images it must stay near its start.")
    return chosen


def _takes_default_rate(settings: TrainSettings, has_batch_norm: bool) -> bool:
    """Other optimisers and backbones get the rate that they would with labels."""
    return settings.optimizer == "adamw" and has_batch_norm and settings.base_lr is None


def _expected_classes(settings: TrainSettings, catalog: Catalog) -> int:
    """Known classes show how many images one has, unless they are only a few examples of each."""
    known = np.median(catalog.labels.counts()) if settings.use_labels else 0
    return max(2, round(len(catalog) / max(known, _IMAGES_PER_CLUSTER)))


def _check_clusters(settings: TrainSettings, images: int) -> None:
    counts = settings.clusters or ()
    require(
        all(2 <= count <= images for count in counts),
        f"Cannot make {','.join(map(str, counts))} clusters of {images:,} images. Give --clusters "
        f"from 2 to {images:,}; about {max(2, images // _IMAGES_PER_CLUSTER):,} would suit.",
    )
    require(
        len(counts) <= 1 or settings.method == "deepcluster",
        f"Only deepcluster has several heads. Give {settings.method} one number for --clusters.",
    )
