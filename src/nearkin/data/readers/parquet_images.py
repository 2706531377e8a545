"""Parquet files that hold the images themselves, as Hugging Face's do."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.sources import Content
from nearkin.data.readers.file_parts import parts_of_files
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.reid_names import with_named_cameras
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header, Rows
from nearkin.data.readers.tables.parquet import ParquetFile, adopted_rows, open_parquet
from nearkin.data.readers.tables.records import records_in
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location, join, open_file
from nearkin.data.storage.spool import Spool
from nearkin.errors import require
from nearkin.forks import ThreadLock
from nearkin.progress import progress

_CELLS_PER_BATCH = 16
_MOST_RECENT_BYTES = 1 << 28


class _RowGroup(NamedTuple):
    file: Location
    column: str
    number: int


class ParquetSource:
    """A cell cannot be read without those before it, so a row group is unpacked once and kept."""

    def __init__(self) -> None:
        self.files = LargeFiles()
        self._groups: list[_RowGroup] = []
        self._starts = [0]
        self._spool = Spool()
        self._recent: dict[int, bytes] = {}  # what the spool had no room for
        self._unpacking = ThreadLock()

    def add(self, file: Location, parquet: ParquetFile, column: str) -> None:
        self._groups += (_RowGroup(file, column, n) for n in range(len(parquet.groups)))
        sizes = (group.num_rows for group in parquet.groups)
        self._starts[-1:] = accumulate(sizes, initial=self._starts[-1])

    def __len__(self) -> int:
        return self._starts[-1]

    def open(self, index: int) -> Content:
        if index not in self._spool:
            with self._unpacking:
                if index not in self._spool and index not in self._recent:
                    self._unpack(index)
                if index in self._recent:
                    return io.BytesIO(self._recent[index])
        return io.BytesIO(self._spool.get(index) or b"")

    def size(self, index: int) -> int:
        return 0

    def _unpack(self, wanted: int) -> None:
        place = bisect_right(self._starts, wanted) - 1
        group = self._groups[place]
        self._recent = {}
        held = 0
        with self.files.open(group.file) as file, open_parquet(file, str(group.file)) as parquet:
            batches = parquet.batches([group.column], _CELLS_PER_BATCH, [group.number])
            cells = (cell for batch in batches for cell in batch[0].to_pylist())
            for index, cell in enumerate(cells, start=self._starts[place]):
                content = _content_of(cell, group.file)
                if not self._spool.put(index, content) and index >= wanted:
                    self._recent[index] = content
                    held += len(content)
                if held > _MOST_RECENT_BYTES:
                    break


def _content_of(cell: Any, table: Location) -> bytes:
    if not isinstance(cell, dict):
        return cell or b""
    if cell["bytes"] or not cell.get("path"):
        return cell["bytes"] or b""
    try:
        with open_file(join(table.parent, cell["path"])) as file:
            return file.read()
    except FileNotFoundError:  # one missing file must not fail its whole row group
        return b""


def image_column(file: Location, options: ReadOptions) -> str | None:
    """The column of image files, unless there is none or --columns names one of paths."""
    with LargeFiles().open(file) as opened:
        if opened.read(4) != b"PAR1":
            return None
        with open_parquet(opened, str(file)) as parquet:
            columns = parquet.image_columns()
    if asked := options.named_columns.get("path"):
        return next((column for column in columns if plain(column) == plain(asked)), None)
    require(
        len(columns) <= 1 or "image" in columns,
        f"{file} has several columns of images: {', '.join(columns)}. Give --columns path=NAME.",
    )
    return "image" if "image" in columns else next(iter(columns), None)


def read_parquet_images(
    root: Location, columns: dict[str, str], options: ReadOptions, remarks: Remarks
) -> Catalog:
    """From each file's column of images.

    An image is called by its file, column and row, and then any name that its cell has.
    """
    source = ParquetSource()
    names = list(columns)

    def records() -> Iterator[Record]:
        with progress("Indexing Parquet files", len(names)) as advance:
            for name, part in parts_of_files(names).items():
                column = columns[name]
                with_path = ReadOptions((*options.columns, f"path={column}"))
                header = Header(str(root / name), with_path, remarks)
                with source.files.open(root / name) as file, open_parquet(file, name) as parquet:
                    header.adopt(parquet.schema.names)
                    source.add(root / name, parquet, column)
                    for record in records_in(header, _rows(parquet, header, name, column)):
                        yield record._replace(split=record.split or part)
                advance()

    catalog = Catalog.of_source(source, records(), root)
    require(len(catalog), f"{root / names[0]} has no rows.")
    return with_named_cameras(catalog, options, remarks)


def _rows(parquet: ParquetFile, header: Header, name: str, column: str) -> Rows:
    place = header.places["path"]
    own_names = _names_in_cells(parquet, column)
    for number, row in adopted_rows(parquet, header, unread=place):
        row[place] = f"{name}/{column}/{number - 1}/{next(own_names, '')}".rstrip("/")
        yield number, row


def _names_in_cells(parquet: ParquetFile, column: str) -> Iterator[str]:
    kind = parquet.schema.field(column).type
    if kind.num_fields and kind.get_field_index("path") >= 0:
        for batch in parquet.batches([f"{column}.path"], 1024):
            paths = batch[0].flatten()[0].to_pylist()
            yield from (str(path or "").rpartition("/")[2] for path in paths)
