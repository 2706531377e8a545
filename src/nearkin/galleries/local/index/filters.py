"""The ids that pass a filter, and what searching among them needs."""

import weakref

import numpy as np

from nearkin.clustering.inverted import Floats, Integers
from nearkin.galleries.local.index.codes import PAGE_ROWS
from nearkin.galleries.local.index.segment import Segment
from nearkin.galleries.local.index.shortlists import Mask
from nearkin.galleries.local.index.source import Source


class Allowed:
    """Ids that stand in one state of a gallery. Keep it for the next query, which is then quick."""

    def __init__(self, ids: Integers) -> None:
        self.ids = np.sort(np.asarray(ids, np.int64))
        self._vectors: Floats | None = None
        self._in_segments = weakref.WeakKeyDictionary[Segment, tuple[Mask, list[int]]]()

    def has(self, ids: Integers) -> Mask:
        return np.searchsorted(self.ids, ids, side="right") > np.searchsorted(self.ids, ids)

    def vectors(self, source: Source) -> Floats:
        if self._vectors is None:
            self._vectors = source.vectors_of(self.ids)
        return self._vectors

    def within(self, segment: Segment) -> tuple[Mask, list[int]]:
        """Which of the segment's ids pass, and the pages that hold them."""
        if segment not in self._in_segments:
            start, stop = segment.header.start, segment.header.stop
            own = self.ids[slice(*np.searchsorted(self.ids, [start, stop]))] - start
            passes = np.zeros(stop - start, bool)
            passes[own] = True
            pages = np.flatnonzero(np.bincount(segment.rows_of(own) // PAGE_ROWS))
            self._in_segments[segment] = passes, pages.tolist()
        return self._in_segments[segment]
