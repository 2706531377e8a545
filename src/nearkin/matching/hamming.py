"""A first, rough search of inverted lists, by the bits in which 64-bit signatures differ."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nearkin.matching.features import Places
from nearkin.matching.lists import InvertedLists, ranks_in_runs

_PAGE = 128  # signatures that are fetched together
_PAGES_AT_A_TIME = 256  # so that they stay in the processor's cache
_SAMPLED = 4096  # distances, to choose the limit


class Hits(NamedTuple):
    """Pairs of a query point and a row of the lists: by point, and the nearest rows first."""

    points: Places
    rows: Places


def near_signatures(
    lists: InvertedLists, points: Places, cells: Places, asked: NDArray[np.uint64], wanted: int
) -> Hits:
    """About `wanted` hits in all, from visits of query points to cells with a signature each."""
    pages_of_visits = -(-(lists.starts[cells + 1] - lists.starts[cells]) // _PAGE)
    visits = np.repeat(np.arange(len(cells)), pages_of_visits)  # (pages,)
    if not len(visits):
        return Hits(visits, visits)
    firsts = lists.starts[cells[visits]] + _PAGE * ranks_in_runs(visits)
    stops = np.minimum(firsts + _PAGE, lists.starts[cells[visits] + 1])

    # A page may run past its cell, and the last one is moved back so as not to run past the table.
    width = min(_PAGE, len(lists.table))
    read_from = np.minimum(firsts, len(lists.table) - width)
    windows = sliding_window_view(lists.table, width)
    by_page = np.empty((len(visits), width), np.uint8)
    for start in range(0, len(visits), _PAGES_AT_A_TIME):
        part = slice(start, start + _PAGES_AT_A_TIME)
        pages = windows[read_from[part]]
        pages ^= asked[visits[part], None]
        np.bitwise_count(pages, out=by_page[part])

    distances = by_page.ravel()
    share = min(1, wanted / (stops - firsts).sum())
    sample = np.sort(distances[:: len(distances) // _SAMPLED | 1], kind="stable")
    limit = sample[int(share * len(sample))] if share < 1 else 64
    places = np.flatnonzero(distances <= limit)
    hit_pages = places // width
    rows = (read_from - width * np.arange(len(visits)))[hit_pages] + places
    is_inside = (rows >= firsts[hit_pages]) & (rows < stops[hit_pages])
    # Sorting whole keys is several times as quick as `argsort`.
    keys = (points[visits] << 48)[hit_pages] | distances[places].astype(np.int64) << 40 | rows
    keys = np.sort(keys[is_inside])
    return Hits(keys >> 48, keys & (1 << 40) - 1)
