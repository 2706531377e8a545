"""Inverted lists in NumPy: rows are grouped into cells, so that a search opens only a few.

A gallery's index, the details' index and the neighbour graph are all built from these steps.
Nearness is the inner product throughout.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_TILE_VALUES = 1 << 20  # of rows × centres at a time, so that the products stay in the cache
_MOST_PICKED_IN_TURN = 16  # `argmax` is some thirty times quicker than `argpartition`
_OVERSHOOT = 0.6
_SETTLING_STEPS = 2


class Lists(NamedTuple):
    """Cell `c` holds the rows `order[starts[c] : starts[c + 1]]`, which rise."""

    order: Integers
    starts: Integers

    @staticmethod
    def of(cells: NDArray[np.integer], count: int) -> "Lists":
        """From each row's cell, out of `count`."""
        sizes = np.bincount(cells, minlength=count)
        narrow = cells.astype(np.min_scalar_type(len(sizes)))  # 16 bits sort in linear time
        return Lists(np.argsort(narrow, kind="stable"), np.concatenate([[0], sizes.cumsum()]))


def unit(rows: Floats) -> Floats:
    """Zero rows stay zero."""
    units: Floats = rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None].clip(1e-12)
    return units


def assign(rows: Floats, centers: Floats) -> Integers:
    """Each row's nearest cell."""
    return probe(rows, centers, 1)[:, 0]


def probe(queries: Floats, centers: Floats, count: int) -> Integers:
    """(queries, count): the nearest cells, the nearest first. There may be fewer than `count`."""
    opened = np.empty((len(queries), min(count, len(centers))), np.int64)
    step = max(1, _TILE_VALUES // len(centers))
    for start in range(0, len(queries), step):
        tile = slice(start, start + step)
        opened[tile] = take_highest(queries[tile] @ centers.T, opened.shape[1])
    return opened


def take_highest(products: Floats, count: int) -> Integers:
    """(rows, count) places. It overwrites the products."""
    if count > _MOST_PICKED_IN_TURN:
        places = np.argpartition(products, -count)[:, -count:]
        falling = np.argsort(-np.take_along_axis(products, places, 1))
        return np.take_along_axis(places, falling, 1)
    places = np.empty((len(products), count), np.int64)
    for turn in places.T:
        turn[:] = products.argmax(1)
        products[np.arange(len(products)), turn] = -np.inf
    return places


def fit_centers(
    samples: Iterable[Floats],
    count: int,
    steps: int,
    assign: Callable[[Floats, Floats], Integers] = assign,
    normalize: Callable[[Floats], Floats] = unit,
) -> Floats:
    """Spherical k-means, with a step on each sample. The first `count` rows are its start.

    Args:
        samples: rows in random order. `itertools.repeat(rows)` gives Lloyd's algorithm.
        assign, normalize: to measure nearness and length in another way.
    """
    for step, rows in zip(range(steps), samples, strict=False):
        if step == 0:
            centers = normalize(rows[:count])
        sums = _cell_sums(rows, Lists.of(assign(rows, centers), len(centers)))
        means = np.where(sums.any(1, keepdims=True), normalize(sums), centers)
        # Centres drift the same way for many steps, so moving past the mean saves some of them.
        goes_past = 0 < step < steps - _SETTLING_STEPS
        centers = normalize(means + _OVERSHOOT * (means - centers)) if goes_past else means
    return centers


def _cell_sums(rows: Floats, lists: Lists) -> Floats:
    """(cells, dim). A loop, as `np.add.at` and `reduceat` are far slower on rows."""
    return np.stack([rows[members].sum(0) for members in np.split(lists.order, lists.starts[1:-1])])


def visits(opened: NDArray[np.integer]) -> Iterator[tuple[int, Integers]]:
    """Each cell that `opened` (queries, probes) names, with its places in `opened.ravel()`.

    A place divided by the probes is the query. Cell −1 is no cell.
    """
    order, starts = Lists.of(opened.ravel() + 1, 1)
    for cell in np.flatnonzero(np.diff(starts[1:])).tolist():
        yield cell, order[starts[cell + 1] : starts[cell + 2]]


def runs(starts: Integers, stops: Integers) -> Integers:
    """The numbers from each start up to its stop, one run after another."""
    sizes = stops - starts
    numbers: Integers = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return numbers


def probes_needed(nearness: NDArray[Any], wanted: Integers) -> Integers:
    """How many of its nearest cells each query must open to reach each of its wanted ones.

    Args:
        nearness: (queries, cells).
        wanted: (queries, neighbours), the cell of each true neighbour.
    """
    ranks = np.argsort(np.argsort(-nearness, kind="stable"))
    return np.take_along_axis(ranks, wanted, 1) + 1
