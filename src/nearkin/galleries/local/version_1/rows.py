"""The rows of version 1, in Arrow files and in the LanceDB table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.data.catalog import Record
from nearkin.errors import InputError, needs_extra
from nearkin.galleries.backend import Attachment, Damaged, Entry, Integers, Mask, Vectors
from nearkin.galleries.local.connection import salvage_advice
from nearkin.galleries.local.version_1.files import TABLES_FOLDER

ENTRY_COLUMNS = (*Record._fields, "root", "digest")
PICTURE_COLUMNS: dict[Attachment, str] = {"thumbnail": "thumbnail", "upload": "original"}
ARROW_ERRORS = (OSError, KeyError, ValueError, pa.ArrowException)

_UNIT_TOLERANCE = 0.02  # of the squared length; an `embed` folder's rows were taken within it


def map_rows(path: Path) -> pa.Table:
    rows = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    rows.validate(full=True)
    return rows


def numbers_of(rows: pa.Table, name: str) -> Integers:
    """Unlike `to_numpy`, it does not wait for pandas to be imported."""
    chunks = [np.from_dlpack(chunk) for chunk in rows[name].chunks if len(chunk)]
    return np.concatenate([np.empty(0, np.int64), *chunks])


def vectors_of(rows: pa.Table) -> Vectors:
    column = rows["vector"].combine_chunks()
    values = np.asarray(np.from_dlpack(column.flatten()), np.float32)
    return values.reshape(len(rows), column.type.list_size)


def entries_of(rows: pa.Table) -> list[Entry]:
    cells = zip(*(rows[name].to_pylist() for name in ENTRY_COLUMNS), strict=True)
    return [Entry(Record(*record), root, digest) for *record, root, digest in cells]


def squared_lengths(vectors: Vectors) -> Vectors:
    with np.errstate(all="ignore"):
        return np.vecdot(vectors, vectors)  # type: ignore[no-any-return]


def are_unit(vectors: Vectors) -> Mask:
    """Version 1 has no checksums. This is how damage to its vectors shows."""
    return np.asarray(np.abs(squared_lengths(vectors) - 1) < _UNIT_TOLERANCE)


class Table:
    def __init__(self, folder: Path, name: str) -> None:
        try:
            import lancedb  # takes seconds
        except ImportError as error:
            task = f"{folder} is a gallery of version 1. Changing it, or reading its pictures,"
            raise InputError(needs_extra(task, "gallery")) from error
        self._folder = folder
        self._path = folder / TABLES_FOLDER / f"{name}.lance"
        with self._explained():
            if not self._path.is_dir():
                raise FileNotFoundError("it is missing")
            self._table = lancedb.connect(self._path.parent.resolve()).open_table(name)

    def read(self, columns: Sequence[str], ids: Integers | None = None) -> pa.Table:
        """Those of the ids that it has, or all, by rising id."""
        listed = "" if ids is None else ", ".join(map(str, [-1, *ids.tolist()]))
        with self._explained():
            query: Any = self._table.search().where(f"id IN ({listed})" if listed else "true")
            rows = query.select(["id", *columns]).limit(None).to_arrow()
            rows.validate(full=True)
            return rows.take(np.argsort(numbers_of(rows, "id")))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, *ARROW_ERRORS) as error:
            problem = f"LanceDB cannot read {self._path}: {str(error).rstrip('.')}."
            raise Damaged(problem, salvage_advice(self._folder)) from error
