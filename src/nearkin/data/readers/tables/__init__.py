"""Records from tables as people save them. Each format only has to give rows of text."""

import csv
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import IO

import numpy as np

from nearkin.data.catalog import Catalog, Record
from nearkin.data.csv_files import unguard_cell, write_csv
from nearkin.data.readers.suffixes import JSON_SUFFIXES, has_suffix
from nearkin.data.readers.tables.delimited import delimited_rows
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header, Rows
from nearkin.data.readers.tables.objects import json_rows
from nearkin.data.readers.tables.parquet import parquet_rows
from nearkin.data.readers.tables.records import records_in
from nearkin.data.readers.tables.text import LONGEST_LINE
from nearkin.data.readers.tables.workbooks import workbook_rows
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, require

MOST_TABLE_BYTES = 50 * 10**9  # about half a billion rows of text


def table_records(table: Location, header: Header) -> Generator[Record, None, None]:
    with closing(table_rows(table, header)) as rows:
        yield from records_in(header, rows)


def table_rows(table: Location, header: Header) -> Rows:
    """The rows of a user's table, whose format goes by its content."""
    try:
        with LargeFiles().open(table) as file:
            require(
                file.seek(0, os.SEEK_END) <= MOST_TABLE_BYTES,
                f"{table} is over the limit of 50 GB for a table. Keep only the needed columns.",
            )
            yield from rows_in(file, header)
    except OSError as error:
        if is_passing(error):
            raise
        raise InputError(f"Cannot read {table}: {error.strerror or error}.") from error


def rows_in(file: IO[bytes], header: Header) -> Rows:
    file.seek(0)
    start = file.read(4)
    require(
        start != b"\xd0\xcf\x11\xe0",
        f"{header.table} is an old or password-protected Excel file. Save it as .xlsx or CSV.",
    )
    is_json = has_suffix(header.table, JSON_SUFFIXES) or start.startswith(b'{"')
    read_text = json_rows if is_json else delimited_rows
    return {b"PAR1": parquet_rows, b"PK\x03\x04": workbook_rows}.get(start, read_text)(file, header)


def write_table(path: Path, records: Iterable[Record], fields: Sequence[str] = CORE_FIELDS) -> None:
    write_csv(path, fields, map(attrgetter(*fields), records))


def write_items(path: Path, catalog: Catalog, rows: Iterable[int] | None = None) -> None:
    """Some of a catalog's records, or all. Groups, boxes and parts get columns if it has any."""
    present = {
        "group": len(catalog.groups.names),
        "box": catalog.num_boxes,
        "split": len(catalog.parts.names),
    }
    fields = (*CORE_FIELDS, *filter(present.get, present))
    write_table(path, catalog if rows is None else (catalog[row] for row in rows), fields)


def written_records(path: Path) -> Iterator[Record]:
    """Exactly the records that `write_table` or `write_items` was given."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from _parse_written(file, path)


def some_written_records(path: Path, rows: Iterable[int], total: int) -> list[Record] | None:
    """Those rows alone, with no other line parsed. None unless the file has `total` rows."""
    content = np.memmap(path, np.uint8, "r")
    breaks, quotes = (np.flatnonzero(content == ord(mark)) for mark in '\n"')
    # A line break within a cell has an odd number of quotes before it.
    ends = breaks[np.searchsorted(quotes, breaks) % 2 == 0] + 1
    if len(ends) != total + 1:
        return None
    header = content[: ends[0]].tobytes().decode("utf-8-sig")
    lines = [content[ends[row] : ends[row + 1]].tobytes().decode() for row in rows]
    return list(_parse_written([header, *lines], path))


def _parse_written(lines: Iterable[str], path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    rows = csv.reader(lines)
    fields = next(rows, [])
    require(
        fields[:1] == ["path"] and set(fields) <= set(Record._fields),
        f"{path} is damaged: its header reads {fields}.",
    )
    for row in rows:
        if len(row) != len(fields):
            raise InputError(f"{path} is damaged: a row reads {row}.")
        yield Record(**dict(zip(fields, map(unguard_cell, row), strict=True)))
