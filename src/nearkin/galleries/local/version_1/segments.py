"""One part of version 1's index: records, float32 vectors, and k-means cells if it is large."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nearkin.galleries.backend import NO_ID, Damaged, Integers, Mask, Neighbours, Vectors
from nearkin.galleries.local.version_1.files import INDEX_FOLDER, rebuild_advice
from nearkin.galleries.local.version_1.rows import (
    ARROW_ERRORS,
    ENTRY_COLUMNS,
    are_unit,
    map_rows,
    numbers_of,
)
from nearkin.galleries.nearest import in_chunks, nearer

_MOST_EXACT_ROWS = 20_000


def index_damaged(folder: Path, cause: object) -> Damaged:
    return Damaged(f"The index of {folder} is damaged ({cause}).", rebuild_advice(folder))


class Segment:
    """A removed image keeps its row, with `NO_ID`."""

    def __init__(self, folder: Path, names: list[str], dim: int) -> None:
        self._folder = folder
        with self._explained():
            records, vectors, cells = (name and folder / INDEX_FOLDER / name for name in names)
            self.records = map_rows(Path(records))
            self.ids = numbers_of(self.records, "id")
            self.identities = numbers_of(self.records, "identity")
            self._check_records()
            shape = len(self.ids), dim
            self._vectors = np.asarray(np.memmap(vectors, np.float32, "r").reshape(shape))
            self._is_checked = self.ids == NO_ID
            self._cells = safetensors.numpy.load(Path(cells).read_bytes()) if cells else None
            self._check_cells()

    def vectors_at(self, rows: Integers) -> Vectors:
        vectors = self._vectors[rows]
        if not self._is_checked[rows].all():
            if not are_unit(vectors).all():
                raise index_damaged(self._folder, "a vector is not of unit length")
            self._is_checked[rows] = True
        return vectors

    def search(self, found: Neighbours, queries: Vectors, allowed: Mask) -> None:
        """Improve on the neighbours so far. A large segment opens a few cells for each query."""
        rows = np.flatnonzero(allowed)
        if self._cells is None or len(rows) <= _MOST_EXACT_ROWS:
            self._compare(found, queries, rows)
            return
        centers, starts = self._cells["centers"], self._cells["starts"]
        # Fewer allowed rows in each cell call for more cells.
        wanted = max(self._cells["probes"][0] * len(allowed) / len(centers), 4 * found.ids.shape[1])
        probes = math.ceil(wanted * len(centers) / len(rows))
        for place, query in enumerate(queries):
            cells = np.argsort(centers @ -query)[:probes]
            opened = np.concatenate(
                [np.arange(*starts[cell : cell + 2]) for cell in np.sort(cells)]
            )
            opened = opened[allowed[opened]]
            own = Neighbours(found.cosines[place : place + 1], found.ids[place : place + 1])
            self._compare(own, query[None], opened if 4 * len(opened) >= wanted else rows)

    def _compare(self, found: Neighbours, queries: Vectors, rows: Integers) -> None:
        nearer(
            found, queries, ((self.ids[part], self.vectors_at(part)) for part in in_chunks(rows))
        )

    def _check_records(self) -> None:
        texts = (
            chunk.buffers()[2] for name in ENTRY_COLUMNS for chunk in self.records[name].chunks
        )
        has_holes = any(b"\0\0" in text.to_pybytes().rstrip(b"\0") for text in texts if text)
        if has_holes or ((self.identities == 0) != (self.ids == NO_ID)).any():
            raise ValueError("some records are zeroed")

    def _check_cells(self) -> None:
        if self._cells is not None:
            centers, starts, probes = (
                self._cells[name] for name in ("centers", "starts", "probes")
            )
            is_ordered = (np.diff(starts) >= 0).all() and starts[-1] == len(self.ids)
            if not (is_ordered and centers.any(1).all() and probes[0]):
                raise ValueError("its cells do not fit it")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (*ARROW_ERRORS, SafetensorError) as error:
            raise index_damaged(self._folder, error) from error
