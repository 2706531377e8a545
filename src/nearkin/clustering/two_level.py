"""Assignment against nearby centres only.

Each step groups the centres into coarse cells and offers every centre to its `reach` nearest cells.
A point meets only the centres on offer in its own cell, and the one that it already has. The cells
are drawn afresh every step or two, so a centre that a boundary hides from a point is soon seen.

A sample is searched in full to set the reach. Data without structure gets wider searches, up to
Lloyd's own. Where searches are wide, well-fitted points with little to gain sit a step out.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.assignment import Advance, FullAssignment, Probe
from nearkin.clustering.cells import Cells, Sketch
from nearkin.clustering.partition import Partition
from nearkin.clustering.points import Points, gathered
from nearkin.distributed.messages import from_leader
from nearkin.kernels.nearest import NearestCenter, fast_precisions
from nearkin.progress import log

_LEAST_REACH = 2
_WANTED_GAIN = 0.6  # the share of a full step's gain that a step should capture
_MEMORY = 0.7  # the weight of earlier steps' evidence; late steps have few moves to go by
_FULL_SEARCH_SHARE = 0.4  # beyond this share of the centres, comparing with all is as fast
_MOST_POOLED_POINTS = 1 << 21
_MOST_COMPARED = 4096  # centres for each point, on average
_WAITING_FROM_COMPARED = 2048  # below this, finding who can wait costs about what it saves
_GAIN_OF_WAITING = 0.04  # the share of a full step's gain that lies with the points that wait


class _Evidence(NamedTuple):
    """What a full search does for each sampled point."""

    best: Tensor
    costs: Tensor  # before it
    gains: Tensor


class TwoLevelAssignment(FullAssignment):
    """`was_capped` says whether any step searched less than it should have, to save time."""

    overshoot = 0.95  # up to 1, a step still cannot raise the inertia
    default_tol = 7e-3

    def __init__(
        self, points: Points, probe: Probe, precision: str, random: np.random.Generator
    ) -> None:
        super().__init__(points, probe, precision)
        self._random, self._gain_by_reach = random, torch.zeros(())
        self.sketch = Sketch(points, probe.points)
        self._spare_cells: Cells | None = None
        self.was_capped = False

    def __call__(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        evidence = self._search_sample(centers, partition)
        cells, reach = self._choose_cells(centers, evidence, partition.is_assigned)
        affordable = max(_LEAST_REACH, _MOST_COMPARED * len(cells) // len(centers))
        self.was_capped |= reach > affordable
        reach = min(reach, affordable)
        log.debug(f"Each centre is offered to {reach} of {len(cells)} cells.")
        if reach > _FULL_SEARCH_SHARE * len(cells):
            super().__call__(centers, partition, advance)
            return

        compared = len(centers) * reach / len(cells)
        search, offered = self._search(centers, compared), cells.offers(centers, reach)
        may_wait = partition.is_assigned and compared + len(cells) >= _WAITING_FROM_COMPARED
        waits = torch.zeros(len(partition.labels), dtype=torch.bool)
        if may_wait:
            waits = partition.misfits(centers).square_() < from_leader(_waiting_cost(evidence))
            self.was_capped = True
            advance(int(waits.sum()))
            log.debug(f"{int(waits.sum()):,} well-fitted points wait.")
        searched = [(w, (~waits[w]).nonzero()[:, 0] + w.start) for w in self._points.windows()]

        # Pooled, held centres make the result the same however the rows are divided. With many
        # points that would cost much, and the division's effect averages out.
        is_pooled = len(self._points) <= _MOST_POOLED_POINTS
        if is_pooled:
            offered = torch.cat([offered, gathered(_held(cells, partition, searched))])
        for window, rows in searched:
            held = _held(cells, partition, [] if is_pooled else [(window, rows)])
            offers = cells.group(torch.cat([offered, held]), len(centers))
            members = cells.group(cells.homes(window, rows) * len(waits) + rows, len(waits))
            partition.relabel(rows, self._assign(search, members, offers, advance)[rows])

    def finish(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        """A full search could cost more than all the steps together, so the labels stay."""

    def _assign(
        self,
        search: NearestCenter,
        members: tuple[Tensor, ...],
        offers: tuple[Tensor, ...],
        advance: Advance,
    ) -> Tensor:
        """(local rows,), of which only the cells' members are set."""
        local = self._points.local
        device = self._points.device
        labels = torch.empty(len(local), dtype=torch.int64, device=device)
        for its_members, its_offers in zip(members, offers, strict=True):
            offered = its_offers.to(device, non_blocking=True)
            nearby = search.among(offered)
            for rows in its_members.split(2 * local.tile_rows):
                found = nearby(*local.in_place(rows))
                labels[rows.to(device, non_blocking=True)] = offered[found]
            advance(len(its_members))
        return labels.cpu()

    def _search_sample(self, centers: Tensor, partition: Partition) -> _Evidence:
        probe = self._probe
        best = self._exact(centers)(probe.points).cpu()
        if not partition.is_assigned:  # with no labels yet, every point counts alike
            return _Evidence(best, torch.ones(len(best)), torch.ones(len(best)))
        costs = probe.costs(centers, gathered(partition.labels[probe.rows]))
        return _Evidence(best, costs, (costs - probe.costs(centers, best)).clamp_min_(0))

    def _choose_cells(
        self, centers: Tensor, evidence: _Evidence, is_assigned: bool
    ) -> tuple[Cells, int]:
        """Cells and a reach that give the sample most of what a full search would."""
        movers = evidence.gains.nonzero()[:, 0]
        weights = evidence.gains[movers] / evidence.gains[movers].mean()

        def gain_by_reach(cells: Cells) -> Tensor:
            reaches = cells.reach_needed(centers[evidence.best[movers]], self._probe.points[movers])
            return from_leader(reaches.bincount(weights, minlength=len(cells) + 1))

        # Dividing the points is half of a step's work, so cells that still serve are used twice.
        cells, self._spare_cells = self._spare_cells, None
        if cells is not None and _reach_for(gain_by_reach(cells)) == _LEAST_REACH:
            return cells, _LEAST_REACH
        may_round = "int8" in self._precisions and "int8" in fast_precisions(self._points.device)
        typical = self._probe.points if may_round else None
        cells = self._spare_cells = Cells(centers, self.sketch, self._random, typical)
        gains = gain_by_reach(cells) + _MEMORY * self._gain_by_reach
        if is_assigned:
            self._gain_by_reach = gains
        return cells, _reach_for(gains)


def _held(cells: Cells, partition: Partition, searched: list[tuple[slice, Tensor]]) -> Tensor:
    """The centres that these rows have now, as offers to their cells, so that none gets worse."""
    count, labels = len(partition.counts), partition.labels
    parts = searched if partition.is_assigned else []
    return torch.cat(
        [labels[:0], *(cells.homes(w, rows) * count + labels[rows] for w, rows in parts)]
    )


def _reach_for(gain_by_reach: Tensor) -> int:
    falls_short = gain_by_reach.cumsum(0) < _WANTED_GAIN * gain_by_reach.sum()
    return max(_LEAST_REACH, int(falls_short.sum()))


def _waiting_cost(evidence: _Evidence) -> float:
    """The squared distance to its centre below which a point has little to gain."""
    costs, order = evidence.costs.sort()
    gains = evidence.gains[order].cumsum(0)
    return float(costs[(gains < _GAIN_OF_WAITING * gains[-1]).sum()]) if gains[-1] else 0.0
