"""The nearest vectors of one space. The index holds half precision, and cosines come from full."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearkin.galleries.backend import Integers, Neighbours, Vectors
from nearkin.galleries.nearest import in_chunks, nearer, no_neighbours
from nearkin.galleries.postgres.failures import damaged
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
    def indexed_rows(self) -> str:
        return f"space = {self.number:d} AND is_enrolled"

    def halved(self, vector: str) -> str:
        return f"{vector}::{self.session.pgvector}.halfvec({self.dim:d})"

    def enrolled(self) -> Integers:
        return self.session.keys("image", f"FROM vectors WHERE {self.indexed_rows}")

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
        self, queries: Vectors, k: int, cells: Cells | None, among: Integers | None = None
    ) -> Neighbours:
        """`among` are enrolled ids. Where the index is not to be trusted, each is compared."""
        queries, found = np.asarray(queries, np.float32), no_neighbours(len(queries), k)
        left = list(range(len(queries)))
        if cells and (among is None or len(among) > MOST_EXACT):
            left = [p for p in left if not _fill(found, p, self._sift(queries[p], k, cells, among))]
        if len(left) <= _MOST_SCANS:
            for place in left:
                _fill(found, place, self._scan(queries[place], k, among))
        else:
            exact = no_neighbours(len(left), k)
            nearer(exact, queries[left], self._parts(self.enrolled() if among is None else among))
            found.cosines[left], found.ids[left] = exact
        return found

    def probe(self, query: Vectors, k: int, probes: int) -> list[Row]:
        """The id and the cosine of the nearest in so many cells, the best first."""
        self.session.run("SELECT set_config('ivfflat.probes', $1, true)", str(probes))
        rows = self.session.run(
            f"SELECT image, -(vector {self._product} $1) FROM vectors WHERE {self.indexed_rows} "
            f"ORDER BY {self.halved('vector')} {self._product} {self.halved('$1')} LIMIT $2",
            *(query, k + _SPARE),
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
            passes = np.isin([number for number, _ in rows], among)
            rows = [row for row, does in zip(rows, passes, strict=True) if does]
            rows = rows if _is_usual(rows, cells) else []
        return rows[:k] if len(rows) >= k else []

    def _open(self, query: Vectors, k: int, cells: Cells, probes: int) -> list[Row]:
        """Nothing if that would be most of the cells."""
        for_enough_rows = math.ceil(_SCANNED_PER_NEIGHBOUR * k * cells.count / cells.rows)
        probes = max(probes, for_enough_rows)
        return self.probe(query, k, probes) if 2 * probes <= cells.count else []

    def _scan(self, query: Vectors, k: int, among: Integers | None) -> list[Row]:
        rows, values = (self.indexed_rows, []) if among is None else (self._listed, [among])
        return self.session.run(
            f"SELECT image, -(vector {self._product} $1) AS cosine FROM vectors WHERE {rows} "
            "ORDER BY cosine DESC, image LIMIT $2",
            *(query, k, *values),
        )

    @property
    def _listed(self) -> str:
        return f"space = {self.number:d} AND image = ANY($3)"

    def _parts(self, ids: Integers) -> Iterator[tuple[Integers, Vectors]]:
        return ((chunk, self.vectors(chunk)) for chunk in in_chunks(ids))


def _is_usual(rows: list[Row], cells: Cells) -> bool:
    return len(rows) >= NEIGHBOURS and rows[NEIGHBOURS - 1][1] >= cells.usual_cosine


def _fill(found: Neighbours, query: int, rows: list[Row]) -> bool:
    """Returns whether there were any."""
    if rows:
        found.ids[query, : len(rows)], found.cosines[query, : len(rows)] = zip(*rows, strict=True)
    return bool(rows)
