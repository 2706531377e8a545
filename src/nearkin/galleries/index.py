"""All segments of a gallery as one list of rows, at one moment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import did_you_mean, require
from nearkin.galleries.rows import RECORDS, REMOVED, Integers, Vectors
from nearkin.galleries.segment import OWN_COLUMNS, Filter, Mask, Scanned, Segment

Where = Mapping[str, object] | None


class Index:
    """A row is a place in this list. Unlike an id, it means nothing after a change."""

    def __init__(self, segments: Sequence[Segment], dim: int) -> None:
        self.segments = segments
        self.dim = dim
        self._starts = np.cumsum([0, *map(len, segments)])

    @cached_property
    def ids(self) -> Integers:
        return _joined([segment.ids for segment in self.segments])

    @cached_property
    def identities(self) -> Integers:
        return _joined([segment.identities for segment in self.segments])

    @cached_property
    def live_rows(self) -> Integers:
        """In the order of enrolling."""
        rows = np.flatnonzero(self.ids != REMOVED)
        return rows[np.argsort(self.ids[rows])]

    @cached_property
    def records(self) -> pa.Table:
        tables = [segment.records for segment in self.segments]
        return pa.concat_tables(tables) if tables else RECORDS.empty_table()

    def cell(self, column: str, row: int) -> Any:
        return self.records[column][row].as_py()

    def rows_with(self, column: str, values: Iterable[object]) -> Integers:
        from pyarrow import compute  # slow to import

        wanted = pa.array(values, RECORDS.field(column).type)
        is_wanted = compute.is_in(self.records[column], wanted).to_numpy()
        return np.flatnonzero(is_wanted & (self.ids != REMOVED))

    def passes(self, where: Filter) -> Mask:
        masks = [(segment.rows_where(where)[0], len(segment)) for segment in self.segments]
        return np.concatenate([np.ones(n, bool) if mask is None else mask for mask, n in masks])

    def vectors_at(self, rows: Integers) -> Vectors:
        vectors = np.empty((len(rows), self.dim), np.float32)
        for segment, places, own_rows in self.by_segment(rows):
            vectors[places] = segment.vectors_at(own_rows)
        return vectors

    def by_segment(self, rows: Integers) -> Iterator[tuple[Segment, Integers, Integers]]:
        """Each segment with some of the rows, their places in `rows`, and their places in it."""
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for number in set(owners.tolist()):
            places = np.flatnonzero(owners == number)
            yield self.segments[number], places, rows[places] - self._starts[number]

    def scan(self, queries: Vectors, where: Filter = (), least: int = 1) -> Iterator[Scanned]:
        """For each query, the rows that could be among its `least` nearest."""
        scans = [segment.scan(queries, where, least) for segment in self.segments]
        for _ in queries:
            parts = [next(scan) for scan in scans]
            rows = [part.rows + start for part, start in zip(parts, self._starts, strict=False)]
            cosines = np.concatenate([np.empty(0, np.float32), *(part.cosines for part in parts)])
            yield Scanned(_joined(rows), cosines)

    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> tuple[Vectors, Integers]:
        """Cosines and ids, both (queries, k). If there are too few rows, −inf and −1 follow."""
        cosines = np.full((len(queries), k), -np.inf, np.float32)
        ids = np.full((len(queries), k), REMOVED)
        for query, scanned in enumerate(self.scan(queries, where, k)):
            best = highest(scanned.cosines, k)
            cosines[query, : len(best)] = scanned.cosines[best]
            ids[query, : len(best)] = self.ids[scanned.rows[best]]
        return cosines, ids

    def parse_filter(self, where: Where) -> Filter:
        """From {column: a value or a list of them}. Values are compared as text."""
        if where is None:
            return ()
        require(isinstance(where, Mapping), f"where must map columns to values; got {where!r}.")
        for name in where.keys() - OWN_COLUMNS:
            known = {*OWN_COLUMNS}.union(*(segment.other_columns for segment in self.segments))
            require(name in known, f"No image has a column {name}.{did_you_mean(str(name), known)}")
        return tuple((name, _as_texts(values)) for name, values in where.items())


def highest(values: Vectors, count: int) -> Integers:
    """The places of the highest values, the highest first."""
    if len(values) <= count:
        return np.argsort(-values, kind="stable")
    places = np.sort(np.argpartition(values, -count)[-count:])
    return places[np.argsort(-values[places], kind="stable")]


def _as_texts(values: object) -> frozenset[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return frozenset(map(str, values))
    return frozenset([str(values)])


def _joined(parts: Sequence[Integers]) -> Integers:
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])
