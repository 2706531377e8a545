"""One part of a gallery's index, open for searching. It holds float32, so cosines are exact."""

import json
import math
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from nearkin.galleries.manifest import SegmentFiles
from nearkin.galleries.rows import REMOVED, Integers, Vectors, as_array, map_rows, numbers_of

Mask = NDArray[np.bool_]
Filter = tuple[tuple[str, frozenset[str]], ...]  # each column must have one of its values

OWN_COLUMNS = ("label", "path", "camera", "domain", "group", "split")

_FILTERS_KEPT = 16
_QUERIES_AT_A_TIME = 128


class Cells(NamedTuple):
    """k-means cells. Cell `c` has the rows from `starts[c]` to `starts[c + 1]`.

    Attributes:
        probes: how many of its nearest cells a query opens.
    """

    centers: Vectors
    starts: Integers
    probes: Integers


class Scanned(NamedTuple):
    """The rows that a query was compared with."""

    rows: Integers
    cosines: Vectors


class Segment:
    """A small one is held in memory and searched whole. A large one reads a few cells a query."""

    def __init__(self, folder: Path, files: SegmentFiles, dim: int) -> None:
        self.files = files
        self.records = map_rows(folder / files.records)
        self.ids = numbers_of(self.records, "id")
        self.identities = numbers_of(self.records, "identity")
        self.rows_where = lru_cache(_FILTERS_KEPT)(self._rows_where)
        self._vectors = _VectorFile(folder / files.vectors, len(self.ids), dim)
        self._cells = None
        if files.cells is not None:
            self._cells = Cells(**safetensors.numpy.load((folder / files.cells).read_bytes()))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def live_rows(self) -> Integers:
        return np.flatnonzero(self.ids != REMOVED)

    def vectors_at(self, rows: Integers) -> Vectors:
        return self._whole[rows] if self._cells is None else self._vectors.gather(rows)

    def scan(self, queries: Vectors, where: Filter, least: int) -> Iterator[Scanned]:
        """For each query, at least `least` rows that pass the filter, if there are so many."""
        allowed, count = self.rows_where(where)
        if self._cells is not None:
            # Fewer allowed rows in each cell call for more cells.
            wanted = max(self._cells.probes[0] * len(self) / len(self._cells.centers), 4 * least)
            probes = math.ceil(wanted * len(self._cells.centers) / max(count, 1))
            if probes * len(self) / len(self._cells.centers) < count:
                for query in queries:
                    yield self._scan_cells(self._cells, query, probes, allowed)
                return
        yield from self._scan_rows(queries, allowed)

    def _scan_cells(
        self, cells: Cells, query: Vectors, probes: int, allowed: Mask | None
    ) -> Scanned:
        opened = np.sort(np.argpartition(cells.centers @ -query, probes)[:probes])
        starts, stops = cells.starts[opened], cells.starts[opened + 1]
        cosines = self._vectors.products(starts, stops, query)
        sizes = stops - starts
        rows = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(len(cosines))
        if allowed is None:
            return Scanned(rows, cosines)
        passes = allowed[rows]
        return Scanned(rows[passes], cosines[passes])

    def _scan_rows(self, queries: Vectors, allowed: Mask | None) -> Iterator[Scanned]:
        rows = np.arange(len(self)) if allowed is None else np.flatnonzero(allowed)
        vectors = self._whole if self._cells is None else self._vectors.gather(rows)
        for start in range(0, len(queries), _QUERIES_AT_A_TIME):
            for cosines in queries[start : start + _QUERIES_AT_A_TIME] @ vectors.T:
                yield Scanned(rows, cosines if len(cosines) == len(rows) else cosines[rows])

    @cached_property
    def _whole(self) -> Vectors:
        return self._vectors.gather(np.arange(len(self)))

    def _rows_where(self, where: Filter) -> tuple[Mask | None, int]:
        """None stands for all rows. With their number."""
        allowed = self.ids != REMOVED
        for name, values in where:
            allowed &= self._has(name, values)
        count = int(allowed.sum())
        return None if count == len(self) else allowed, count

    def _has(self, name: str, values: frozenset[str]) -> Mask:
        texts, codes = self._distinct(name if name in OWN_COLUMNS else "columns")
        if name not in OWN_COLUMNS:
            texts = [_cells_of(text).get(name, "") for text in texts]
        return np.array([text in values for text in texts], bool)[codes]

    @cached_property
    def other_columns(self) -> set[str]:
        return {name for text in self._distinct("columns")[0] for name in _cells_of(text)}

    def _distinct(self, name: str) -> tuple[list[str], NDArray[np.int32]]:
        column: pa.DictionaryArray = self.records[name].combine_chunks().dictionary_encode()
        return column.dictionary.to_pylist(), as_array(column.indices)


def _cells_of(text: str) -> Mapping[str, str]:
    return json.loads(text) if text else {}


class _VectorFile:
    """Plain reads, as a memory map would keep every page that queries had ever touched."""

    def __init__(self, path: Path, rows: int, dim: int) -> None:
        self._file = path.open("rb", buffering=0)
        self._dim = dim
        self._reading = threading.Lock()
        if path.stat().st_size != 4 * rows * dim:
            raise ValueError(f"{path.name} does not hold {rows:,} vectors")

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def gather(self, rows: Integers) -> Vectors:
        """Consecutive rows are read at once."""
        vectors = np.empty((len(rows), self._dim), np.float32)
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(rows)], strict=False):
            self._read(int(rows[first]), vectors[first:end])
        return vectors

    def products(self, starts: Integers, stops: Integers, query: Vectors) -> Vectors:
        """Of some runs of rows with a query. Each run passes through one buffer, in the cache."""
        sizes = (stops - starts).tolist()
        buffer = np.empty((max(sizes), self._dim), np.float32)
        runs = zip(starts.tolist(), sizes, strict=True)
        return np.concatenate([self._read(start, buffer[:size]) @ query for start, size in runs])

    def _read(self, row: int, out: Vectors) -> Vectors:
        with self._reading:
            self._file.seek(4 * row * self._dim)
            self._file.readinto(out.data)
        return out
