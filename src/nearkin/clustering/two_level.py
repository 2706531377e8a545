"""Assignment against nearby centres only.

Points are divided once into coarse cells. At each step every centre is offered to its `reach`
nearest cells, and a point meets only the centres on offer in its cell. A sample is searched in
full to set the reach, so data without structure gets wider searches, up to Lloyd's own.
"""

import math

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.assignment import Advance, FullAssignment, Probe
from nearkin.clustering.partition import UNASSIGNED, Partition
from nearkin.clustering.points import Points, gathered
from nearkin.distributed.collectives import all_stack, from_leader
from nearkin.distributed.ranks import rank
from nearkin.kernels.nearest import NearestCenter
from nearkin.kernels.neighbors import top_k
from nearkin.progress import progress

_CELLS_PER_ROOT = 3  # times √K, which balances finding the cells against searching them
_SAMPLE_PER_CELL, _CELL_STEPS = 32, 4
_FIRST_REACH = 2
_WANTED_GAIN = 0.9  # the share of a full step's gain that a step should capture
_FULL_SEARCH_SHARE = 0.4  # beyond this share of the centres, comparing with all is as fast
_MOST_COMPARED = 4096  # centres for each point, on average; the one trade of quality for time


class TwoLevelAssignment(FullAssignment):
    """`was_capped` says whether the limit on comparisons held any step back."""

    def __init__(
        self,
        points: Points,
        probe: Probe,
        precision: str,
        n_clusters: int,
        random: np.random.Generator,
    ) -> None:
        super().__init__(points, probe, precision)
        count = min(n_clusters, math.ceil(_CELLS_PER_ROOT * math.sqrt(n_clusters)))
        self._cell_centers = from_leader(_fit_cells(points, count, random))
        search, local = NearestCenter(self._cell_centers), points.local
        self._cells = torch.empty(len(local), dtype=torch.int64)
        with progress("Finding cells", len(local)) as advance:
            for span in local.tiles():
                self._cells[span] = search(local.read(span))
                advance(span.stop - span.start)
        self._windows = [(window, self._rows_by_cell(window)) for window in points.windows()]
        self._probe_cells = gathered(self._cells[probe.rows])
        self._steps, self.was_capped = 0, False

    def first_centers(self, count: int, random: np.random.Generator) -> Tensor:
        """Points drawn from the cells in proportion to their sizes, however the ranks hold them."""
        sizes = all_stack(self._cells.bincount(minlength=len(self._cell_centers))).numpy()
        # Line all points up by cell, then by rank, and draw one from each of `count` equal runs.
        bounds = np.arange(count + 1) * len(self._points) // count
        places = random.integers(bounds[:-1], bounds[1:])
        stops = np.cumsum(sizes.T)
        cells, ranks = np.divmod(np.searchsorted(stops, places, side="right"), len(sizes))
        own = np.flatnonzero(ranks == rank())
        from_stop = stops.reshape(-1, len(sizes))[cells[own], rank()] - places[own]
        by_cell = self._cells.argsort(stable=True)
        rows, order = by_cell[np.cumsum(sizes[rank()])[cells[own]] - from_stop].sort()
        return self._points.gather(rows)[gathered(torch.from_numpy(own)[order]).argsort()]

    def __call__(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        cell_count = len(self._cell_centers)
        reach = self._needed_reach(centers, partition) if self._steps else _FIRST_REACH
        self._steps += 1
        affordable = max(_FIRST_REACH, _MOST_COMPARED * cell_count // len(centers))
        self.was_capped |= reach > affordable
        reach = min(reach, affordable)
        if reach > _FULL_SEARCH_SHARE * cell_count:
            super().__call__(centers, partition, advance)
            return
        search = self._search(centers, len(centers) * reach / cell_count)
        offers, local = self._offers(centers, reach, partition.labels), self._points.local
        labels = torch.empty_like(partition.labels)
        for window, rows_by_cell in self._windows:
            for cell, rows in rows_by_cell:
                labels[rows] = offers[cell][search.among(offers[cell])(local.read(rows))]
                advance(len(rows))
            partition.relabel(torch.arange(window.start, window.stop), labels[window])

    def finish(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        """A full search would cost more than all the steps together, so the labels stay."""

    def _rows_by_cell(self, window: slice) -> list[tuple[int, Tensor]]:
        cells = self._cells[window]
        by_cell = (cells.argsort(stable=True) + window.start).split(cells.bincount().tolist())
        longest = 4 * self._points.local.tile_rows
        return [
            (cell, part)
            for cell, rows in enumerate(by_cell)
            for part in rows.split(longest)
            if len(part)
        ]

    def _needed_reach(self, centers: Tensor, partition: Partition) -> int:
        """The reach at which the sample would gain nearly what a full search gives it."""
        probe = self._probe
        best = NearestCenter(centers)(probe.points)
        gains = probe.costs(centers, gathered(partition.labels[probe.rows])) - probe.costs(
            centers, best
        )
        movers = (gains > 0).nonzero()[:, 0]
        if len(movers) == 0:
            return _FIRST_REACH
        distances = torch.cdist(centers[best[movers]], self._cell_centers)
        reaches = (distances <= distances.gather(1, self._probe_cells[movers, None])).sum(1)
        captured = reaches.bincount(gains[movers]).cumsum(0)
        return max(_FIRST_REACH, int((captured < _WANTED_GAIN * captured[-1]).sum()))

    def _offers(self, centers: Tensor, reach: int, labels: Tensor) -> tuple[Tensor, ...]:
        """For each cell, its centres in rising order."""
        count, cells = len(centers), self._cell_centers
        near = top_k(centers, cells, reach, bias=cells.square().sum(1) / -2)[1]
        pairs = [(near * count + torch.arange(count)[:, None]).flatten()]
        if len(labels) and labels[0] != UNASSIGNED:
            pairs.append(self._cells * count + labels)  # so that no point gets a worse centre
        else:
            pairs.append(torch.arange(len(cells)) * count + NearestCenter(centers)(cells))
        keys = torch.from_numpy(np.sort(torch.cat(pairs).numpy())).unique_consecutive()
        return torch.split(keys % count, (keys // count).bincount(minlength=len(cells)).tolist())


def _fit_cells(points: Points, count: int, random: np.random.Generator) -> Tensor:
    """A few Lloyd steps on a sample. Cells only steer the search, so they need not be good."""
    sample = points.gather(points.draw(_SAMPLE_PER_CELL * count, random))
    centers = sample[random.choice(len(sample), count, replace=False)]
    for _ in range(_CELL_STEPS):
        labels = NearestCenter(centers)(sample)
        sizes = labels.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centers).index_add_(0, labels, sample)
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return centers
