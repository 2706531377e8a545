"""Signs that photos were taken in bursts, in data that does not say which belong together."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nearkin.data.columns import MISSING

_MOST_CLASSES = 500
_MOST_IMAGES = 200  # of a class
_FEWEST_IMAGES = 5
_LEAST_EXCESS = 1.5  # over chance
_LEAST_DEVIATIONS = 4
_COPY_DISTANCE = 0.1  # as a share of the usual distance within a class
_COPY_SHARE = 0.2


def find_bursts(vectors: Tensor, labels: NDArray[np.int32]) -> str | None:
    """The evidence for bursts, as a clause; or None. Rows are in the order of their files.

    Frames of a burst are either near-copies, or lie next to each other and resemble each other
    more than the rest of their class.
    """
    images = adjacent = copies = classes = 0
    for members in _classes(labels):
        distances = 1 - (vectors[members] @ vectors[members].T).numpy()
        np.fill_diagonal(distances, np.inf)
        nearest = distances.argmin(1)
        adjacent += int((np.abs(nearest - np.arange(len(members))) == 1).sum())
        copies += int((distances.min(1) < _COPY_DISTANCE * np.median(distances, axis=1)).sum())
        images += len(members)
        classes += 1
    if images and copies > _COPY_SHARE * images:
        return f"{copies / images:.0%} of them have a near-copy"
    by_chance = 2 * classes  # n images have 2(n − 1) neighbours, each nearest one time in n − 1
    noise = math.sqrt(2 * by_chance)  # nearest neighbours tend to come in pairs
    if adjacent > max(_LEAST_EXCESS * by_chance, by_chance + _LEAST_DEVIATIONS * noise):
        return (
            f"a photo's closest match is the file next to it {adjacent / by_chance:.1f} times as "
            "often as chance would have it"
        )
    return None


def _classes(labels: NDArray[np.int32]) -> list[NDArray[np.int64]]:
    rows = np.flatnonzero(labels != MISSING)
    by_label = rows[np.argsort(labels[rows], kind="stable")]
    counts = np.bincount(labels[rows])
    starts = np.cumsum(counts) - counts
    large = np.flatnonzero(counts >= _FEWEST_IMAGES)[:_MOST_CLASSES]
    return [by_label[starts[c] : starts[c] + min(counts[c], _MOST_IMAGES)] for c in large]
