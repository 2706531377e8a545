"""The nearest vectors of one space. The index holds half precision, and cosines come from full."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.galleries.backend import Integers, Neighbours, Vectors
from nearkin.galleries.deciding.pools import are_among
from nearkin.galleries.nearest import in_chunks, nearer, no_neighbours
from nearkin.galleries.postgres.failures import damaged
from nearkin.galleries.postgres.filters import Condition
from nearkin.galleries.postgres.schema import Cells
from nearkin.galleries.postgres.session import Row, Session, unpacked

MOST_EXACT = 20_000  # vectors; up to here, comparing with each is about as quick as an index
NEIGHBOURS = 10  # the probes are measured for so many

_MOST_SCANS = 8  # for more queries it is quicker to fetch the vectors once
_SCANNED_PER_NEIGHBOUR = 20
_SPARE = 5  # neighbours, as half precision can swap the last ones
_WIDER = 4  # times the cells, for a query that is unlike those on which the probes were measured
_STRANGERS_SHARE = 1 / 8  # of the cells, at least


@dataclass(frozen=True)
class Space:
    session: Session
    number: int
    dim: int

    @property
    def whole(self) -> Condition:
        """The rows that the index holds."""
        return Condition(self.number)

    def halved(self, vector: str) -> str:
        return f"{vector}::{self.session.pgvector}.halfvec({self.dim:d})"

    def ids(self, condition: Condition) -> Integers:
        return self.session.keys("image", f"FROM vectors WHERE {condition}", *condition.values)

    def is_narrow(self, condition: Condition) -> bool:
        one_more = f"SELECT FROM vectors WHERE {condition} OFFSET {MOST_EXACT:d} LIMIT 1"
        return not self.session.run(one_more, *condition.values)

    def vectors(self, ids: Integers) -> Vectors:
        vectors = np.empty((len(ids), self.dim), np.float32)
        for places in in_chunks(np.arange(len(ids))):
            stored = dict(
                self.session.run(
                    "SELECT image, vector FROM vectors WHERE space = $1 AND image = ANY($2)",
                    *(self.number, ids[places]),
                )
            )
            try:
                vectors[places] = unpacked([stored[n] for n in ids[places].tolist()], self.dim)
            except KeyError as error:
                raise damaged(self.session.address, f"image {error} has no vector") from None
        return vectors

    def nearest(
        self,
        queries: Vectors,
        k: int,
        cells: Cells | None,
        condition: Condition,
        passing: Callable[[], Integers],
    ) -> Neighbours:
        """`passing` gives the condition's ids. Where the index cannot tell, each is compared."""
        queries, found = np.asarray(queries, np.float32), no_neighbours(len(queries), k)
        left = list(range(len(queries)))
        if cells:
            among = passing() if condition.terms else None
            left = [p for p in left if not _fill(found, p, self._sift(queries[p], k, cells, among))]
        if len(left) > _MOST_SCANS:
            found.cosines[left], found.ids[left] = self.compare(queries[left], k, passing())
        else:
            for place in left:
                _fill(found, place, self._scan(queries[place], k, condition))
        return found

    def compare(self, queries: Vectors, k: int, ids: Integers) -> Neighbours:
        """With each of these, on this machine."""
        found = no_neighbours(len(queries), k)
        nearer(found, queries, ((chunk, self.vectors(chunk)) for chunk in in_chunks(ids)))
        return found

    def probe(self, query: Vectors, k: int, probes: int) -> list[Row]:
        """The id and the cosine of the nearest in so many cells, the best first."""
        # The subquery runs before the scan begins, and saves a round trip.
        rows = self.session.run(
            f"SELECT image, -(vector {self._product} $1) FROM vectors WHERE {self.whole} "
            "AND (SELECT set_config('ivfflat.probes', $3, true) IS NOT NULL) "
            f"ORDER BY {self.halved('vector')} {self._product} {self.halved('$1')} LIMIT $2",
            *(query, k + _SPARE, str(probes)),
        )
        return sorted(rows, key=lambda row: (-row[1], row[0]))[:k]

    @property
    def _product(self) -> str:
        """The inner product, negated."""
        return f"OPERATOR({self.session.pgvector}.<#>)"

    def _sift(self, query: Vectors, k: int, cells: Cells, among: Integers | None) -> list[Row]:
        """Nothing if the index cannot tell.

        Cells show where a query's nearest vectors lie, and say little of the best distant ones.
        So under a filter, enough of the nearest must pass.
        """
        count = max(k, NEIGHBOURS)
        wider = max(cells.probes, min(_WIDER * cells.probes, cells.count // 2))
        if among is None:
            rows = self._open(query, count, cells, cells.probes)
            if rows and not _is_usual(rows, cells):
                is_stranger = rows[0][1] < cells.usual_cosine  # whose neighbours lie far apart
                least = round(_STRANGERS_SHARE * cells.count) if is_stranger else 0
                rows = self._open(query, count, cells, max(wider, least))
        else:
            rows = self._open(query, _WIDER * count, cells, wider)
            passes = are_among(np.array([number for number, _ in rows]), among)
            rows = [row for row, does in zip(rows, passes, strict=True) if does]
            rows = rows if _is_usual(rows, cells) else []
        return rows[:k] if len(rows) >= k else []

    def _open(self, query: Vectors, k: int, cells: Cells, probes: int) -> list[Row]:
        """Nothing if that would be most of the cells."""
        for_enough_rows = math.ceil(_SCANNED_PER_NEIGHBOUR * k * cells.count / cells.rows)
        probes = max(probes, for_enough_rows)
        return self.probe(query, k, probes) if 2 * probes <= cells.count else []

    def _scan(self, query: Vectors, k: int, condition: Condition) -> list[Row]:
        taken = len(condition.values)
        return self.session.run(
            f"SELECT image, -(vector {self._product} ${taken + 1}) AS cosine FROM vectors "
            f"WHERE {condition} ORDER BY cosine DESC, image LIMIT ${taken + 2}",
            *(*condition.values, query, k),
        )


def _is_usual(rows: list[Row], cells: Cells) -> bool:
    return len(rows) >= NEIGHBOURS and rows[NEIGHBOURS - 1][1] >= cells.usual_cosine


def _fill(found: Neighbours, query: int, rows: list[Row]) -> bool:
    """Returns whether there were any."""
    if rows:
        found.ids[query, : len(rows)], found.cosines[query, : len(rows)] = zip(*rows, strict=True)
    return bool(rows)
