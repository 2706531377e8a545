"""A large set's own neighbour graph: a few cells for a start, and then neighbours' neighbours."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.clustering.inverted import Lists, visits
from nearkin.kernels.dispatch import agree, samples, uses_c
from nearkin.kernels.native.neighbors import MOST_POINTS, NeighborLists
from nearkin.kernels.neighbors import best_few, top_k
from nearkin.progress import log, progress

_FIRST_PROBES = 8
_SPARE = 5  # neighbours beyond those wanted, which lead out of a tight cluster
_MOST_WANTED = 64  # a round's work grows with the square
_WIDENING = 4  # times the probes, when rounds no longer get there
_ROUNDS_FORESEEN = 2
_OPENED_AT_A_TIME = 1 << 21
_POINTS_AT_A_TIME = 1 << 14


class Goal(NamedTuple):
    """The share of their true neighbours that some tried points must find, and the probes that
    would reach it with no rounds at all."""

    tried: Tensor
    neighbors: Tensor  # (tried, k)
    recall: float
    probes: int

    def shortfall(self, lists: NeighborLists) -> float:
        found = lists.rows(self.tried, self.neighbors.shape[1])
        is_found = (self.neighbors[:, :, None] == found[:, None]).any(2)
        return self.recall - float(is_found.float().mean())


def can_descend(points: Tensor, k: int) -> bool:
    dim = points.shape[1]
    is_covered = k <= _MOST_WANTED and len(points) <= MOST_POINTS
    return is_covered and uses_c("neighbours", points, dim, lambda: _agrees(dim))


def descend(points: Tensor, centers: Tensor, goal: Goal) -> tuple[Tensor, Tensor]:
    """As `top_k` of the points among themselves. Where too few were met, cosines are −inf."""
    k = goal.neighbors.shape[1]
    lists = NeighborLists(points, k + _SPARE)
    probes = range(min(goal.probes, _FIRST_PROBES))
    everyone = _blocks("Finding cells", torch.arange(len(points)), _POINTS_AT_A_TIME)
    first = torch.cat([best_few(points[block], centers, probes.stop) for block in everyone])
    cells = Lists.of(first[:, 0].numpy(), len(centers))
    order = torch.from_numpy(cells.order)  # points that follow each other share their neighbours
    shortfall = 1.0
    while probes and shortfall > 0:
        for block in _blocks("Opening cells", order, _OPENED_AT_A_TIME // len(probes)):
            nearest = best_few(points[block], centers, probes.stop) if probes[0] else first[block]
            for cell, places in visits(nearest[:, probes.start :].numpy()):
                members = order[cells.starts[cell] : cells.starts[cell + 1]]
                lists.offer(block[places // len(probes)], points, members)
        shortfall, gain = goal.shortfall(lists), 1.0
        while 0 < shortfall < _ROUNDS_FORESEEN * gain:
            lists.descend(_blocks("Refining neighbours", order, _POINTS_AT_A_TIME))
            before, shortfall = shortfall, goal.shortfall(lists)
            gain = before - shortfall
            log.debug(f"With {probes.stop} cells opened, a round found {gain:.1%} more.")
        probes = range(probes.stop, min(goal.probes, _WIDENING * probes.stop))
    return lists.cosines[:, :k].contiguous(), lists.rows(slice(None), k)


def _blocks(title: str, rows: Tensor, size: int) -> Iterator[Tensor]:
    with progress(title, len(rows)) as advance:
        for block in rows.split(size):
            yield block
            advance(len(block))


def _agrees(dim: int) -> bool:
    (points,) = samples(torch.device("cpu"), (70, dim))
    lists = NeighborLists(points, 30)
    lists.offer(None, points, torch.arange(0, 70, 2))
    lists.offer(torch.arange(1, 70, 2), points, None)
    lists.descend([torch.arange(70)])
    return agree([lists.cosines[:, :3]], [top_k(points, points, 3)[0]], torch.float32)
