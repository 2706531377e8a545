"""Dividing a segment's rows into cells, and measuring how many of them a query must open.

Some rows play queries, and their true neighbours are found first. Those show in which directions
neighbours agree, and k-means weighs those directions most. The same neighbours then set the probes.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from nearkin.clustering.inverted import Floats, Integers, fit_centers, probes_needed
from nearkin.distributed.cores import own_threads
from nearkin.galleries.local.index import codes
from nearkin.galleries.local.index.codes import QUERY_ZERO, Queries, Rows
from nearkin.galleries.local.index.products import products
from nearkin.galleries.local.index.shortlists import among_pages
from nearkin.progress import log, progress
from nearkin.seeds import generator

NEIGHBORS = 10  # the probes are measured for so many

_MOST_UNDIVIDED = 8000  # rows
_CELLS_PER_ROOT = 2  # times the square root of the rows
_STEPS, _SAMPLED_PER_CELL = 20, 48
_PLAYED = 500
_RECALL = 0.975
_UNUSUAL = 0.05  # the share of queries whose neighbours count as unusually far
_SAMPLED_FOR_AXES = 20_000
_LEAST_VARIANCE = 0.3  # of the mean; weaker axes, scaled up in full, would swamp the centres' codes
_AGREEMENTS = 0.02, 0.99
_ROWS_AT_A_TIME = 1 << 14
_TILE_VALUES = 1 << 21


class Cells(NamedTuple):
    """Each row's cell, and the cells' centres as codes. `Header` describes the rest."""

    labels: Integers
    centers: Rows
    probes: int = 1
    usual_cosine: float = -1.0


def find_cells(rows: Rows, mean: Floats, spread: float) -> Cells:
    if len(rows) <= _MOST_UNDIVIDED:
        center = codes.encode(np.zeros((1, len(mean)), np.float32), np.arange(1))
        return Cells(np.zeros(len(rows), np.int64), center)
    count = round(_CELLS_PER_ROOT * math.sqrt(len(rows)))
    log.info(f"Indexing {len(rows):,} vectors in {count:,} cells.")
    shuffled = generator("cells").permutation(len(rows))
    played, others = shuffled[:_PLAYED], shuffled[_PLAYED:]  # no centre is fitted to a query
    queries = Queries.of(_differences(rows, played) + mean, mean)
    sampled = min(len(others), _SAMPLED_PER_CELL * count)
    work = len(rows) + _STEPS * sampled + len(rows) * _PLAYED // count
    with progress("Indexing", work) as advance, ThreadPoolExecutor(own_threads()) as pool:
        neighbors, cosines = _neighbors(rows, played, queries, spread)
        advance(len(rows) * _PLAYED // count)
        metric = _Metric(rows, others[:_SAMPLED_FOR_AXES], played, neighbors, pool, advance)
        samples = _samples(rows, others, sampled)
        centers = fit_centers(samples, count, _STEPS, metric.assign, metric.normalize)
        nearest = metric.finder(centers)
        labels = np.concatenate([nearest(codes.decode(chunk)) for chunk in chunks_of(rows)])
    used, labels = np.unique(labels, return_inverse=True)
    coded = codes.encode(metric.routers(centers[used]), np.arange(len(used)))
    needed = probes_needed(queries.estimates(codes.paged(coded)), labels[neighbors])
    probes = math.ceil(np.quantile(needed, _RECALL))
    return Cells(labels, coded, probes, float(np.quantile(cosines, _UNUSUAL)))


def chunks_of(rows: Rows, order: Integers | None = None) -> Iterator[Rows]:
    """All but the last fill whole pages."""
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        chunk = slice(start, start + _ROWS_AT_A_TIME)
        yield rows[chunk] if order is None else rows.take(order[chunk])


def _differences(rows: Rows, places: Integers) -> Floats:
    return codes.decode(rows.take(places))


def _samples(rows: Rows, places: Integers, size: int) -> Iterator[Floats]:
    """Other rows for each step, so that centres follow the data and not one sample of it."""
    for step in range(_STEPS):
        yield _differences(rows, generator("cells", step).choice(places, size, replace=False))


def _neighbors(
    rows: Rows, played: Integers, queries: Queries, spread: float
) -> tuple[Integers, Floats]:
    """(played, NEIGHBORS) rows, and each query's cosine to the last of them."""
    blocks = (codes.paged(rows[at : at + 4096]) for at in range(0, len(rows), 4096))
    found = among_pages(queries, blocks, NEIGHBORS + 1, spread, None)
    own_ids = rows["id"][played]
    others = [near.take(near.ids != own) for near, own in zip(found, own_ids, strict=True)]
    best = [near.take(near.order()[:NEIGHBORS]) for near in others]
    neighbors = np.searchsorted(rows["id"], np.stack([near.ids for near in best]))
    return neighbors, np.array([near.cosines[-1] for near in best])


class _Metric:
    """Nearness as the log odds that two rows are neighbours, were they Gaussian.

    Along a principal axis on which neighbours correlate by ρ, the product of two standardised
    values counts ρ / (1 − ρ²). So a weak axis on which neighbours agree counts as much as a strong
    one, and an axis of noise counts for nothing.
    """

    def __init__(
        self,
        rows: Rows,
        sampled: Integers,
        played: Integers,
        neighbors: Integers,
        pool: ThreadPoolExecutor,
        advance: Callable[[int], None],
    ) -> None:
        self._pool, self._advance = pool, advance
        sample = _differences(rows, sampled)
        variances, axes = np.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
        variances = variances.clip(1e-20)
        gaps = _differences(rows, played.repeat(NEIGHBORS)) - _differences(rows, neighbors.ravel())
        agreement = (1 - ((gaps @ axes) ** 2).mean(0) / (2 * variances)).clip(*_AGREEMENTS)
        weights = (
            agreement / (1 - agreement**2) / variances.clip(_LEAST_VARIANCE * variances.mean())
        )
        self._axes: Floats = (axes * np.sqrt(weights / weights.max())).astype(np.float32)

    def normalize(self, centers: Floats) -> Floats:
        lengths = np.linalg.norm(centers @ self._axes, axis=1, keepdims=True)
        normalized: Floats = centers / lengths.clip(1e-12)
        return normalized

    def routers(self, centers: Floats) -> Floats:
        """The centres with the metric folded in, so that a plain product gives nearness."""
        return centers @ self._axes @ self._axes.T

    def assign(self, differences: Floats, centers: Floats) -> Integers:
        return self.finder(centers)(differences)

    def finder(self, centers: Floats) -> Callable[[Floats], Integers]:
        """From differences to their cells. The centres share a scale, so integers compare."""
        routers = self.routers(centers)
        scale = max(np.abs(routers).max(), 1e-30) / 127
        columns = np.rint(routers.T / scale).astype(np.int8, order="C")
        offsets = QUERY_ZERO * columns.sum(0, dtype=np.int32)

        def of_tile(tile: Floats) -> Integers:
            nearness = products(codes.unsigned(tile)[0], columns)
            nearness -= offsets
            cells: Integers = nearness.argmax(1)
            return cells

        def of_all(differences: Floats) -> Integers:
            tiles = np.array_split(differences, 1 + len(differences) * len(centers) // _TILE_VALUES)
            cells = np.concatenate(list(self._pool.map(of_tile, tiles)))
            self._advance(len(cells))
            return cells

        return of_all
