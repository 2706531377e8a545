"""Writing the parts of the index. Nothing here counts until the manifest names it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy

from nearkin.files import sync
from nearkin.galleries.manifest import SegmentFiles, new_name
from nearkin.galleries.rows import RECORDS, REMOVED, Integers, Vectors, write_rows
from nearkin.galleries.segment import Segment

MOST_EXACT_ROWS = 20_000  # a larger segment is divided into cells

_ROWS_AT_A_TIME = 1 << 14


class SegmentWriter:
    """Collects rows: their vectors on the disk, and their records in memory."""

    def __init__(self, folder: Path, dim: int) -> None:
        self.rows = 0
        self._folder = folder
        self._dim = dim
        self._vectors = folder / new_name(".vectors")
        self._records: list[pa.Table] = []

    def append(self, records: pa.Table, vectors: Vectors) -> None:
        with self._vectors.open("ab") as file:
            file.write(vectors.tobytes())
        self._records.append(records.select(RECORDS.names).cast(RECORDS))
        self.rows += len(records)

    def absorb(self, segment: Segment) -> None:
        for rows in in_chunks(segment.live_rows):
            self.append(segment.records.take(rows), segment.vectors_at(rows))

    def finish(self) -> SegmentFiles:
        records = pa.concat_tables(self._records)
        cells = None
        if self.rows > MOST_EXACT_ROWS:
            cells, order = self._sort_into_cells()
            records = records.take(order)
        sync(self._vectors)
        return SegmentFiles(write_records(self._folder, records), self._vectors.name, cells)

    def _sort_into_cells(self) -> tuple[str, Integers]:
        from nearkin.galleries.cells import find_cells  # needs PyTorch

        unsorted = np.memmap(self._vectors, np.float32, "r", shape=(self.rows, self._dim))
        cells, order = find_cells(unsorted)
        self._vectors = self._folder / new_name(".vectors")
        with self._vectors.open("wb") as file:
            file.writelines(unsorted[rows].tobytes() for rows in in_chunks(order))
        path = self._folder / new_name(".cells")
        path.write_bytes(safetensors.numpy.save(cells._asdict()))
        sync(path)
        return path.name, order


def write_records(folder: Path, records: pa.Table) -> str:
    """Returns the new file's name."""
    path = folder / new_name(".arrow")
    write_rows(path, records)
    sync(path)
    return path.name


def erase_removed_vectors(folder: Path, segment: Segment, dim: int) -> None:
    """In place, as a large segment is gigabytes. Readers of it no longer look at those rows."""
    removed = np.flatnonzero(segment.ids == REMOVED).tolist()
    if not removed:
        return
    with (folder / segment.files.vectors).open("r+b") as file:
        for row in removed:
            file.seek(4 * row * dim)
            file.write(bytes(4 * dim))
    sync(folder / segment.files.vectors)


def in_chunks(rows: Integers, size: int = _ROWS_AT_A_TIME) -> Iterator[Integers]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
