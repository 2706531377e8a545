"""The table that holds everything about each enrolled image, and its LanceDB form."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from nearkin.errors import InputError, NearkinError, needs_extra
from nearkin.galleries.manifest import TABLES_FOLDER
from nearkin.galleries.rows import identity_of, row_schema

_DURABLE = {"local_fsync": "true"}  # only has an effect on each table, not on the connection
_ROWS_PER_FRAGMENT = 4096  # erasing a row rewrites its fragment
_MOST_SMALL_FRAGMENTS = 32
_ROWS_PER_READ = 1024
_IDS_PER_FILTER = 10_000


class Store(Protocol):
    """Rows of `row_schema`, found by id alone. Each change is durable when it returns."""

    def __len__(self) -> int: ...

    def read(self, columns: Sequence[str], ids: Sequence[int] | None = None) -> Iterator[pa.Table]:
        """Some rows or all, a few at a time and in no order."""

    def append(self, rows: pa.Table) -> None: ...

    def relabel(self, ids: Sequence[int], label: str) -> None: ...

    def erase(self, ids: Sequence[int], from_id: int) -> None:
        """Remove these rows and those from an id on, so that no file holds them any more."""

    def tidy(self) -> None:
        """Merge small files and drop old versions, if they have piled up."""


def open_store(folder: Path, table: str) -> Store:
    with _explained(folder):
        return _LanceStore(folder, _connect(folder).open_table(table, storage_options=_DURABLE))


def create_store(folder: Path, table: str, dim: int) -> Store:
    with _explained(folder):
        made = _connect(folder).create_table(
            table, schema=row_schema(dim), storage_options=_DURABLE
        )
    return _LanceStore(folder, made)


def table_folder(folder: Path, table: str) -> Path:
    return folder / TABLES_FOLDER / f"{table}.lance"


def import_lancedb() -> Any:
    """It takes seconds, which is one reason why answers come from the index alone."""
    try:
        import lancedb
    except ImportError as error:
        raise InputError(needs_extra("A gallery", "gallery")) from error
    return lancedb


def _connect(folder: Path) -> Any:
    return import_lancedb().connect((folder / TABLES_FOLDER).resolve())


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except NearkinError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise StoreError(f"LanceDB cannot use the table of {folder}: {error}") from error


class StoreError(NearkinError):
    """The disk is full, a file is damaged, or a writer has just cleared away what was read."""


class _LanceStore:
    def __init__(self, folder: Path, table: Any) -> None:
        self._folder = folder
        self._table = table

    def __len__(self) -> int:
        with _explained(self._folder):
            return int(self._table.count_rows())

    def read(self, columns: Sequence[str], ids: Sequence[int] | None = None) -> Iterator[pa.Table]:
        with _explained(self._folder):
            for condition in ["true"] if ids is None else _conditions(ids):
                query = self._table.search().where(condition).select(list(columns)).limit(None)
                for batch in query.to_batches(_ROWS_PER_READ):
                    yield pa.table(batch)

    def append(self, rows: pa.Table) -> None:
        with _explained(self._folder):
            self._table.add(rows)

    def relabel(self, ids: Sequence[int], label: str) -> None:
        with _explained(self._folder):
            for condition in _conditions(ids):
                self._table.update(condition, {"label": label, "identity": identity_of(label)})

    def erase(self, ids: Sequence[int], from_id: int) -> None:
        with _explained(self._folder):
            for condition in (*_conditions(ids), f"id >= {from_id:d}"):
                self._table.delete(condition)
            self._compact()

    def tidy(self) -> None:
        with _explained(self._folder):
            fragments = self._table.stats()["fragment_stats"]["num_fragments"]
            if fragments > 2 * len(self) // _ROWS_PER_FRAGMENT + _MOST_SMALL_FRAGMENTS:
                self._compact()

    def _compact(self) -> None:
        """Only the holder of the gallery's lock writes, so every unlisted file is waste."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "optimize")  # that readers may have to start again
            self._table.optimize(
                cleanup_older_than=timedelta(0),
                delete_unverified=True,
                compaction_options={
                    "target_rows_per_fragment": _ROWS_PER_FRAGMENT,
                    "materialize_deletions_threshold": 0.0,
                },
            )


def _conditions(ids: Sequence[int]) -> Iterator[str]:
    """Filters hold numbers only, so no user's text can become syntax."""
    for start in range(0, len(ids), _IDS_PER_FILTER):
        listed = ", ".join(f"{number:d}" for number in ids[start : start + _IDS_PER_FILTER])
        yield f"id IN ({listed})"
