"""Setting part of the labelled data aside for validation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.capture_times import day_numbers
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.errors import require
from nearkin.progress import log
from nearkin.seeds import generator

FEWEST_TO_JUDGE = 8  # classes

_USUAL_SHARE = 0.1
_LARGEST_SHARE = 0.4
_MOST_IMAGES = 20_000  # enough to measure with, and quick to embed again and again
_FEWEST_CLASSES = 3
_PAIR = 2  # a query needs another image of its class to find
# An interval of ±10 points needs a standard error of 0.05. Recall@1 varies by about 0.2 between
# identities, and by at most 0.5 between the queries of one.
_STANDARD_ERROR = 0.05
_SPREAD_OF_IDENTITIES = 0.2
_SPREAD_OF_QUERIES = 0.5


class Split(NamedTuple):
    """What trains, and what validates.

    Attributes:
        validation: the queries. Without a `gallery`, they search each other.
        kind: what was held out: "classes", "images", "time", "another set" or "nothing".
    """

    training: Catalog
    validation: Catalog | None
    kind: str
    gallery: Catalog | None = None


def default_holdout(catalog: Catalog) -> float:
    """The share of classes that a useful interval needs. It is a tenth where that is enough."""
    classes = catalog.num_classes
    if classes < 2:
        return 0.0
    images = int(catalog.labels.counts().sum())
    most = int(_LARGEST_SHARE * classes)
    if most < FEWEST_TO_JUDGE:  # no share would give a useful interval, so keep the cost low
        return min(_USUAL_SHARE, _MOST_IMAGES / images)
    variance = _SPREAD_OF_IDENTITIES**2 + _SPREAD_OF_QUERIES**2 * classes / images
    needed = min(most, math.ceil(variance / _STANDARD_ERROR**2))
    return max(needed / classes, min(_USUAL_SHARE, _MOST_IMAGES / images))


def holdout_before_refit(catalog: Catalog) -> float:
    """Even a few classes can play the strangers that a gallery of trained ones lacks."""
    classes = catalog.num_classes
    wanted = max(_FEWEST_CLASSES, int(_LARGEST_SHARE * classes))
    if wanted >= FEWEST_TO_JUDGE or classes < 2 * _FEWEST_CLASSES:
        return default_holdout(catalog)
    return wanted / classes


def hold_out(
    catalog: Catalog, share: float, seed: int, is_known: NDArray[np.bool_] | None = None
) -> Split:
    """Hold out a share of a catalog's classes or, with too few, of their images.

    `is_known` marks the classes that the starting model has trained on. They cannot be held out.
    """
    if share == 0 or catalog.num_classes < 2:
        return Split(catalog, None, "nothing")
    random = generator(seed, "holdout")
    codes = catalog.labels.codes
    counts = catalog.labels.counts()
    is_candidate = _count_groups(catalog) >= _PAIR
    candidates = np.flatnonzero(is_candidate if is_known is None else is_candidate & ~is_known)
    wanted = min(round(share * len(counts)), len(candidates), len(counts) - 2)
    if wanted >= _FEWEST_CLASSES:
        kind = "classes"
        held = np.isin(codes, random.choice(candidates, wanted, replace=False))
    else:
        kind = "images"
        quotas = np.minimum(np.maximum(_PAIR, np.round(share * counts)), counts - _PAIR)
        quotas[quotas < _PAIR] = 0
        held = catalog.labels.shuffled_places(random) < np.append(quotas, 0)[codes]
    validation = catalog.take(np.flatnonzero(held))
    if validation.num_classes < 2:
        return Split(catalog, None, "nothing")
    return Split(catalog.take(np.flatnonzero(~held)), validation, kind)


def hold_out_latest(catalog: Catalog, share: float, seed: int) -> Split:
    """Hold out the last days, with about a share of the images. They search the earlier ones."""
    days = day_numbers(catalog.groups)
    dated = days[np.isfinite(days)]
    require(
        len(np.unique(dated)) >= 2,
        "--holdout-by time needs photos of several days. Add a `date` column with values like "
        "2025-04-01, or use photos that have their EXIF capture time.",
    )
    if undated := len(days) - len(dated):
        log.warning(
            f"{undated:,} images have no date, so they train, however late they were taken."
        )
    last_training_day = min(np.quantile(dated, 1 - share, method="lower"), np.unique(dated)[-2])
    is_later = days > last_training_day
    training = catalog.take(np.flatnonzero(~is_later))
    later = catalog.take(np.flatnonzero(is_later))
    per_class = max(1, _MOST_IMAGES // max(1, training.num_classes))
    gallery = training
    if len(training) > _MOST_IMAGES:
        places = training.labels.shuffled_places(generator(seed, "gallery"))
        gallery = training.take(np.flatnonzero(places < per_class))
    return Split(training, later, "time", gallery)


def _count_groups(catalog: Catalog) -> NDArray[np.int64]:
    """For each class. An image without a group is one by itself."""
    labels = catalog.labels.codes.astype(np.int64)
    groups = catalog.groups.codes
    alone = labels[(labels != MISSING) & (groups == MISSING)]
    pairs = np.unique((labels << 32 | groups)[(labels != MISSING) & (groups != MISSING)])
    return np.bincount(np.concatenate([alone, pairs >> 32]), minlength=catalog.num_classes)
