"""Inverted lists: a table whose rows are sorted into cells, so that a search opens only a few."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.matching.features import Places
from nearkin.matching.filters import Floats


class InvertedLists(NamedTuple):
    """Cell `c` holds `table[starts[c] : starts[c + 1]]`."""

    table: NDArray[Any]
    starts: Places

    @staticmethod
    def sort(table: NDArray[Any], cells: Places, count: int) -> tuple["InvertedLists", Places]:
        """The lists, given each row's cell out of `count`; and where their rows came from."""
        order = cells.argsort(kind="stable")
        starts = np.searchsorted(cells[order], np.arange(count + 1))
        return InvertedLists(table.take(order, axis=0), starts), order

    @property
    def cell_of_rows(self) -> Places:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def top_k(self, queries: Floats, opened: Places, k: int) -> Places:
        """(queries, k): the rows with the highest products, ending in −1 if there are too few.

        Each query looks in its own `opened` cells (queries, probes), where −1 is no cell.
        """
        sizes = np.diff(self.starts)
        width = max(1, sizes.max())
        products = np.full((opened.size, width), -np.inf, np.float32)
        visits, _ = InvertedLists.sort(np.arange(opened.size), opened.ravel(), len(sizes))
        for cell in np.flatnonzero(np.diff(visits.starts)):
            slots = visits.rows_of(cell)
            askers = queries.take(slots // opened.shape[1], axis=0)
            products[slots, : sizes[cell]] = askers @ self.rows_of(cell).T
        places = highest(products.reshape(len(opened), opened.shape[1] * width), k)
        probes, offsets = np.divmod(places, width)
        rows = self.starts[np.take_along_axis(opened, probes, 1)] + offsets
        return np.where(places < 0, -1, rows)

    def rows_of(self, cell: int) -> NDArray[Any]:
        return self.table[self.starts[cell] : self.starts[cell + 1]]


def highest(values: Floats, k: int) -> Places:
    """(rows, k): where each row's highest finite values are, or −1. They are overwritten.

    For a small `k`, repeating the vectorised `argmax` is far quicker than partitioning.
    """
    rows = np.arange(len(values))
    places = np.empty((len(values), k), np.intp)
    for rank in range(k):
        best = values.argmax(1)
        places[:, rank] = np.where(values[rows, best] > -np.inf, best, -1)
        values[rows, best] = -np.inf
    return places


def ranks_in_runs(keys: NDArray[Any]) -> Places:
    """For sorted keys: how many equal ones come before each."""
    places = np.arange(len(keys))
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return places - np.maximum.accumulate(places * is_first)
