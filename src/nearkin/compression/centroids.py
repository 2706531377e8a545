"""The first centroids of a codebook."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_MOST_VALUES = 1 << 16  # a sample this large shows a distribution in one dimension


def _kmeans_plus_plus(values: Values, count: int, random: np.random.Generator) -> Values:
    chosen = [random.choice(values)]
    costs = (values - chosen[0]) ** 2
    for _ in range(count - 1):
        chosen.append(random.choice(values, p=costs / costs.sum() if costs.any() else None))
        costs = np.minimum(costs, (values - chosen[-1]) ** 2)
    return np.array(chosen)


STARTS: dict[str, Callable[[Values, int, np.random.Generator], Values]] = {
    "kmeans++": _kmeans_plus_plus,
    "linear": lambda values, count, _: np.linspace(values.min(), values.max(), count),
    "density": lambda values, count, _: np.quantile(values, np.linspace(0.01, 1, count)),
    "random": lambda values, count, random: random.uniform(values.min(), values.max(), count),
}


def first_centroids(
    values: Values, count: int, start: str, lloyd_steps: int, random: np.random.Generator
) -> Values:
    """`count` rising centroids."""
    if not (count and len(values)):
        return np.zeros(count)
    if len(values) > _MOST_VALUES:
        values = np.append(random.choice(values, _MOST_VALUES), [values.min(), values.max()])
    centroids = np.sort(STARTS[start](values, count, random))
    ordered = np.sort(values)  # each cluster is then a run of them
    totals = np.append(0, ordered.cumsum())
    for _ in range(lloyd_steps):
        cuts = np.searchsorted(ordered, (centroids[1:] + centroids[:-1]) / 2, "right")
        bounds = np.concatenate([[0], cuts, [len(ordered)]])
        sizes, sums = np.diff(bounds), np.diff(totals[bounds])
        centroids = np.sort(np.where(sizes > 0, sums / np.maximum(sizes, 1), centroids))
    return centroids


def first_centroids_with_zero(
    values: Values, count: int, start: str, lloyd_steps: int, random: np.random.Generator
) -> Values:
    """Zero, then the others, shared between the negative and the positive values by number."""
    sides = values[values < 0], values[values > 0]
    below = round((count - 1) * len(sides[0]) / max(1, len(sides[0]) + len(sides[1])))
    below = min(max(below, len(sides[0]) > 0), count - 1 - (len(sides[1]) > 0))
    parts = (
        first_centroids(side, share, start, lloyd_steps, random)
        for side, share in zip(sides, (int(below), count - 1 - below), strict=True)
    )
    return np.concatenate([[0.0], *parts])
