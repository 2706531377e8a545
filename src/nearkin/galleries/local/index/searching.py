"""Searching one segment: which cells a query opens, and when cells are not to be trusted."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from nearkin.clustering.inverted import Floats, Integers
from nearkin.galleries.local.index.cells import NEIGHBORS
from nearkin.galleries.local.index.codes import Queries
from nearkin.galleries.local.index.filters import Allowed
from nearkin.galleries.local.index.segment import Segment
from nearkin.galleries.local.index.shortlists import Mask, Shortlist, among_pages
from nearkin.galleries.local.index.source import Source, Version

_LEAST_SCANNED, _SCANNED_PER_NEIGHBOR = 1000, 20  # rows
_WIDER = 4  # times the cells, for a query that is unlike those on which the probes were measured


@dataclass(frozen=True, eq=False)
class Searcher:
    """A segment in one state of the gallery. `removed` counts from the segment's start."""

    segment: Segment
    version: Version
    removed: Integers

    @staticmethod
    def of(segment: Segment) -> "Searcher":
        return Searcher(segment, segment.header.version, np.empty(0, np.int64))

    def at(self, source: Source) -> "Searcher | None":
        """The same in another state, or None if the segment says nothing true of that one."""
        header = self.segment.header
        if source.version == self.version:
            searcher = self
        elif source.descends_from(self.version):
            ids = source.removed_since(self.version.change)
            own = ids[(ids >= header.start) & (ids < header.stop)] - header.start
            searcher = Searcher(self.segment, source.version, np.concatenate([self.removed, own]))
        elif self.version != header.version:
            return Searcher.of(self.segment).at(source)
        else:
            return None
        return None if self.segment.needs_removed(searcher.removed) else searcher

    def shortlists(self, vectors: Floats, k: int, among: Allowed | None) -> list[Shortlist]:
        queries = Queries.of(vectors, self.segment.mean)
        passes, pages = (self._standing, None) if among is None else among.within(self.segment)
        found: dict[int, Shortlist | None] = {}
        for place in range(len(vectors)):
            query = queries if len(vectors) == 1 else queries.take(slice(place, place + 1))
            found[place] = self._probe(query, k) if among is None else self._sift(query, k, among)
        if unanswered := [place for place, best in found.items() if best is None]:
            blocks, spread = self.segment.blocks(pages), self.segment.header.spread
            scanned = among_pages(queries.take(unanswered), blocks, k, spread, passes)
            found.update(zip(unanswered, scanned, strict=True))
        start = self.segment.header.start
        return [
            Shortlist(best.cosines, best.ids + start, best.margin)
            for best in found.values()
            if best
        ]

    def _probe(self, query: Queries, k: int) -> Shortlist | None:
        """None if all rows must be scanned."""
        count = max(k, NEIGHBORS)
        found = self._open_cells(query, count, 1)
        if found is not None and not self._is_usual(found):  # a stranger's neighbours lie apart
            found = self._open_cells(query, count, _WIDER)
        return found if found is not None and len(found.ids) >= k else None

    def _sift(self, query: Queries, k: int, among: Allowed) -> Shortlist | None:
        """Those of the query's nearest rows that pass, or None if too few do.

        Cells show where the nearest rows lie, and say little of where the best distant ones do.
        """
        count = max(k, NEIGHBORS)
        if (nearest := self._open_cells(query, _WIDER * count, _WIDER)) is None:
            return None
        found = nearest.take(among.has(nearest.ids + self.segment.header.start))
        return found if len(found.ids) >= count and self._is_usual(found) else None

    def _is_usual(self, found: Shortlist) -> bool:
        return found.lowest_of_best(NEIGHBORS) >= self.segment.header.usual_cosine

    def _open_cells(self, query: Queries, k: int, widening: int) -> Shortlist | None:
        """None if that would be most of them."""
        segment = self.segment
        probes = widening * segment.header.probes
        rows = max(widening * _LEAST_SCANNED, _SCANNED_PER_NEIGHBOR * k)
        most = max(probes, math.ceil(rows * segment.cells / max(1, segment.rows)))
        if 2 * most > segment.cells:
            return None
        distances = -query.estimates(segment.centers)[0, : segment.cells]
        nearest = distances.argpartition(most)[:most]
        nearest = nearest[distances[nearest].argsort()]
        # Crowded cells give enough rows sooner.
        enough = bisect_left(list(accumulate(segment.sizes[nearest].tolist())), rows) + 1
        blocks = segment.blocks(segment.pages_of(nearest[: max(probes, enough)].tolist()))
        return among_pages(query, blocks, k, segment.header.spread, self._standing)[0]

    @cached_property
    def _standing(self) -> Mask | None:
        if not len(self.removed):
            return None
        standing = np.ones(self.segment.header.stop - self.segment.header.start, bool)
        standing[self.removed] = False
        return standing
