"""Inverted lists: a table whose rows are sorted into cells, so that a search opens only a few."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.clustering.inverted import Lists, take_highest, visits
from nearkin.matching.features import Places
from nearkin.matching.filters import Floats


class InvertedLists(NamedTuple):
    """Cell `c` holds `table[starts[c] : starts[c + 1]]`."""

    table: NDArray[Any]
    starts: Places

    @staticmethod
    def sort(table: NDArray[Any], cells: Places, count: int) -> tuple["InvertedLists", Places]:
        """The lists, given each row's cell out of `count`; and where their rows came from."""
        order, starts = Lists.of(cells, count)
        return InvertedLists(table.take(order, axis=0), starts), order

    @property
    def cell_of_rows(self) -> Places:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def top_k(self, queries: Floats, opened: Places, k: int) -> Places:
        """(queries, k): the rows with the highest products, ending in −1 if there are too few.

        Each query looks in its own `opened` cells (queries, probes), where −1 is no cell.
        """
        sizes = np.diff(self.starts)
        width = max(k, sizes.max())
        products = np.full((opened.size, width), -np.inf, np.float32)
        for cell, slots in visits(opened):
            askers = queries.take(slots // opened.shape[1], axis=0)
            products[slots, : sizes[cell]] = askers @ self.rows_of(cell).T
        places = take_highest(products.reshape(len(opened), opened.shape[1] * width), k)
        probes, offsets = np.divmod(places, width)
        rows = self.starts[np.take_along_axis(opened, probes, 1)] + offsets
        available = np.append(sizes, 0)[opened].sum(1, keepdims=True)
        return np.where(np.arange(k) < available, rows, -1)

    def rows_of(self, cell: int) -> NDArray[Any]:
        return self.table[self.starts[cell] : self.starts[cell + 1]]


def ranks_in_runs(keys: NDArray[Any]) -> Places:
    """For sorted keys: how many equal ones come before each."""
    places = np.arange(len(keys))
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return places - np.maximum.accumulate(places * is_first)
