"""The lists of neighbors.c."""

from collections.abc import Iterable

import torch
from torch import Tensor

from nearkin.kernels.native.compiling import library

MOST_POINTS = 1 << 31  # a row's highest bit marks it as new


class NeighborLists:
    """The `kept` best neighbours that each of some points has met, the best first.

    Attributes:
        cosines: (points, kept), −inf where a list is not yet full.
    """

    def __init__(self, points: Tensor, kept: int) -> None:
        self._run = library("neighbors.c", INT8=0, WIDTH=points.shape[1])
        self._points = points
        self._kept = kept
        self.cosines = torch.full((len(points), kept), -torch.inf)
        self._marked = torch.arange(len(points), dtype=torch.int32)[:, None].repeat(1, kept)

    def rows(self, points: Tensor | slice, count: int) -> Tensor:
        """The first neighbours of these points."""
        return (self._marked[points, :count] & (MOST_POINTS - 1)).long()

    def offer(
        self,
        askers: Tensor | None,
        table: Tensor,
        members: Tensor | None,
        bias: Tensor | None = None,
    ) -> None:
        """Compare some distinct points with some rows of a table. None stands for all."""
        points = self._points
        asking = points, askers, len(points if askers is None else askers)
        offered = table, bias, members, len(table if members is None else members)
        self._run("offer", *asking, *offered, self._kept, self.cosines, self._marked)

    def descend(self, blocks: Iterable[Tensor]) -> None:
        """One round, in which the blocks' points meet their neighbours' neighbours.

        The points must be the table that was offered. Near ones should follow each other.
        """
        points, kept = self._points, self._kept
        links = torch.empty((len(points), 2 * kept), dtype=torch.int32)
        sizes = torch.empty(len(points), dtype=torch.int32)
        self._run("link_both_ways", len(points), kept, self._marked, links, sizes)
        for block in blocks:
            lists = kept, links, sizes, self.cosines, self._marked
            self._run("descend", points, len(points), block, len(block), *lists)
