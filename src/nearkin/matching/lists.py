"""Inverted lists: a table whose rows are sorted into cells, so that a search opens only a few."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# (queries' numbers, a cell's rows) → which of those pairs must not be found
Mask = Callable[[Tensor, slice], Tensor]


class InvertedLists(NamedTuple):
    """Cell `c` holds `table[starts[c] : starts[c + 1]]`."""

    table: Tensor
    starts: Tensor

    @staticmethod
    def sort(table: Tensor, cells: Tensor, count: int) -> tuple["InvertedLists", Tensor]:
        """The lists, given each row's cell out of `count`; and where their rows came from."""
        order = cells.argsort(stable=True)
        starts = torch.searchsorted(cells[order], torch.arange(count + 1))
        return InvertedLists(table[order], starts), order

    def top_k(
        self, queries: Tensor, cells: Tensor, k: int, mask: Mask | None = None
    ) -> tuple[Tensor, Tensor]:
        """The highest products, falling, and their rows; both (queries, k).

        Each query looks in its own `cells` (queries, probes), where −1 is no cell. If those hold
        too few rows, the last products are −inf and their rows −1.
        """
        probes = cells.shape[1]
        sorted_cells, order = cells.flatten().sort(stable=True)
        opened, counts = sorted_cells.unique_consecutive(return_counts=True)
        products = torch.full((len(order), k), -torch.inf)
        places = torch.zeros((len(order), k), dtype=torch.int64)
        visits = zip(
            self.starts[opened].tolist(),
            self.starts[opened + 1].tolist(),
            *(part.split(counts.tolist()) for part in (order // probes, products, places)),
            strict=False,
        )
        for start, stop, askers, its_products, its_places in visits:
            if stop <= start:  # as is so for cell −1
                continue
            found = queries.index_select(0, askers) @ self.table[start:stop].float().T
            if mask is not None:
                found.masked_fill_(mask(askers, slice(start, stop)), -torch.inf)
            kept = min(k, stop - start)
            its_products[:, :kept], its_places[:, :kept] = _highest(found, kept)
        by_query = order.argsort()
        rows = (places + self.starts[sorted_cells, None])[by_query].view(len(queries), probes * k)
        best, chosen = products[by_query].view(rows.shape).topk(k)
        return best, rows.gather(1, chosen).masked_fill_(best.isneginf(), -1)


def _highest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if k > 1:
        return values.topk(k, sorted=False)
    places = torch.from_numpy(values.numpy().argmax(1, keepdims=True))  # far faster than PyTorch's
    return values.gather(1, places), places
