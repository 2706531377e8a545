"""Assignment against nearby centres only.

Each step groups the centres into coarse cells and offers every centre to its `reach` nearest cells.
A point meets only the centres on offer in its own cell, and the one that it already has. The cells
are drawn afresh every step or two, so a centre that a boundary hides from a point is soon seen.

A sample is searched in full to set the reach. Data without structure gets wider searches, up to
Lloyd's own.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.assignment import Advance, FullAssignment, Probe
from nearkin.clustering.partition import Partition
from nearkin.clustering.points import Points, Rows, gathered
from nearkin.distributed.collectives import from_leader
from nearkin.kernels.nearest import NearestCenter
from nearkin.kernels.neighbors import top_k
from nearkin.progress import log

_CELLS_PER_ROOT = 2  # times √K, which balances finding a point's cell against searching it
_CENTERS_PER_CELL, _CELL_STEPS = 64, 3  # to fit the cells
_LEAST_REACH = 2
_WANTED_GAIN = 0.6  # the share of a full step's gain that a step should capture
_MEMORY = 0.7  # the weight of earlier steps' evidence; late steps have few moves to go by
_FULL_SEARCH_SHARE = 0.4  # beyond this share of the centres, comparing with all is as fast
_MOST_POOLED_POINTS = 1 << 21
_MOST_COMPARED = 4096  # centres for each point, on average; the one trade of quality for time


class _Cells:
    """Coarse centres, and for each window of points, their cells and each cell's members."""

    def __init__(self, centers: Tensor) -> None:
        self.centers, self.find = centers, NearestCenter(centers)
        self._windows: dict[int, tuple[Tensor, tuple[Tensor, ...]]] = {}

    def divide(self, local: Rows, window: slice) -> tuple[Tensor, tuple[Tensor, ...]]:
        if window.start not in self._windows:
            homes = torch.cat([self.find(local.read(span)) for span in local.tiles(window)])
            pairs = homes * len(homes) + torch.arange(len(homes))
            self._windows[window.start] = homes, _group(pairs, len(homes), len(self.centers))
        return self._windows[window.start]


class TwoLevelAssignment(FullAssignment):
    """`was_capped` says whether the limit on comparisons held any step back."""

    overshoot = 0.95  # up to 1, a step still cannot raise the inertia
    default_tol = 7e-3

    def __init__(
        self, points: Points, probe: Probe, precision: str, random: np.random.Generator
    ) -> None:
        super().__init__(points, probe, precision)
        self._random, self._evidence = random, torch.zeros(())
        self._cells: _Cells | None = None
        self.was_capped = False

    def __call__(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        cells, reach = self._choose_cells(centers, partition)
        count = len(cells.centers)
        affordable = max(_LEAST_REACH, _MOST_COMPARED * count // len(centers))
        self.was_capped |= reach > affordable
        reach = min(reach, affordable)
        log.debug(f"Each centre is offered to {reach} of {count} cells.")
        if reach > _FULL_SEARCH_SHARE * count:
            super().__call__(centers, partition, advance)
            return

        search = self._search(centers, len(centers) * reach / count)
        offered, local = _offers(centers, cells.centers, reach), self._points.local

        def held(windows: Iterable[slice]) -> Tensor:
            """The centres that points have now. Offering them too means that none gets worse."""
            pairs = (
                cells.divide(local, w)[0] * len(centers) + partition.labels[w] for w in windows
            )
            return torch.cat([offered[:0], *(pairs if partition.is_assigned else ())])

        # Pooled, they make the result the same however the rows are divided. With many points
        # that would cost much, and the division's effect averages out.
        is_small = len(self._points) <= _MOST_POOLED_POINTS
        everyone = gathered(held(self._points.windows())) if is_small else None
        for window in self._points.windows():
            pairs = torch.cat([offered, held([window]) if everyone is None else everyone])
            homes, by_cell = cells.divide(local, window)
            labels = torch.empty_like(homes)
            for members, offers in zip(by_cell, _group(pairs, len(centers), count), strict=True):
                nearby = search.among(offers)
                for rows in members.split(2 * local.tile_rows):
                    labels[rows] = offers[nearby(local.read(rows + window.start))]
                advance(len(members))
            partition.relabel(torch.arange(window.start, window.stop), labels)

    def finish(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        """A full search could cost more than all the steps together, so the labels stay."""

    def _choose_cells(self, centers: Tensor, partition: Partition) -> tuple[_Cells, int]:
        """Cells and a reach that give the sample most of what a full search would."""
        probe = self._probe
        best = NearestCenter(centers)(probe.points)
        gains = torch.ones(len(best))  # with no labels yet, every point counts alike
        if partition.is_assigned:
            current = gathered(partition.labels[probe.rows])
            gains = probe.costs(centers, current) - probe.costs(centers, best)
        movers = (gains > 0).nonzero()[:, 0]

        def gain_by_reach(cells: _Cells) -> Tensor:
            distances = torch.cdist(centers[best[movers]], cells.centers)
            homes = cells.find(probe.points[movers])
            reaches = (distances <= distances.gather(1, homes[:, None])).sum(1)
            weights = gains[movers] / gains[movers].mean()
            return from_leader(reaches.bincount(weights, minlength=len(cells.centers) + 1))

        # Dividing the points is half of a step's work, so cells that still serve are used twice.
        cells, self._cells = self._cells, None
        if cells is not None and _reach_for(gain_by_reach(cells)) == _LEAST_REACH:
            return cells, _LEAST_REACH
        cells = self._cells = _Cells(from_leader(_fit_cells(centers, self._random)))
        evidence = gain_by_reach(cells) + _MEMORY * self._evidence
        if partition.is_assigned:
            self._evidence = evidence
        return cells, _reach_for(evidence)


def _reach_for(gain_by_reach: Tensor) -> int:
    falls_short = gain_by_reach.cumsum(0) < _WANTED_GAIN * gain_by_reach.sum()
    return max(_LEAST_REACH, int(falls_short.sum()))


def _fit_cells(centers: Tensor, random: np.random.Generator) -> Tensor:
    """A few Lloyd steps on the centres, which show the data's shape with less noise than points."""
    count = min(len(centers), math.ceil(_CELLS_PER_ROOT * math.sqrt(len(centers))))
    size = min(len(centers), _CENTERS_PER_CELL * count)
    sample = centers[random.choice(len(centers), size, replace=False)]
    cells = sample[:count]
    for _ in range(_CELL_STEPS):
        labels = NearestCenter(cells)(sample)
        sizes = labels.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(cells).index_add_(0, labels, sample)
        cells = torch.where(sizes > 0, sums / sizes, cells)
    return cells


def _offers(centers: Tensor, cells: Tensor, reach: int) -> Tensor:
    """Pairs as cell × K + centre. Every cell is in at least one."""
    count = len(centers)
    near = top_k(centers, cells, reach, bias=cells.square().sum(1) / -2)[1]
    bare = (near.flatten().bincount(minlength=len(cells)) == 0).nonzero()[:, 0]
    stand_ins = bare * count + NearestCenter(centers)(cells[bare])
    return torch.cat([(near * count + torch.arange(count)[:, None]).flatten(), stand_ins])


def _group(pairs: Tensor, base: int, groups: int) -> tuple[Tensor, ...]:
    """From pairs as group × base + item, each group's distinct items in rising order."""
    distinct = torch.from_numpy(np.sort(pairs.numpy())).unique_consecutive()
    return torch.split(distinct % base, (distinct // base).bincount(minlength=groups).tolist())
