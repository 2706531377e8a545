"""Records from tables as people save them. Each format only has to give rows of text."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from nearkin.data.catalog import Record
from nearkin.data.csv_files import unguard_cell, write_csv
from nearkin.data.readers.tables.delimited import delimited_rows
from nearkin.data.readers.tables.headers import Columns, Header
from nearkin.data.readers.tables.parquet import parquet_rows
from nearkin.data.readers.tables.workbooks import workbook_rows
from nearkin.errors import InputError, require

MOST_TABLE_BYTES = 50 * 10**9  # about half a billion rows of text


def table_records(path: Path, columns: Columns = ()) -> Iterator[Record]:
    """The rows of a user's table, whose format goes by its content."""
    try:
        require(
            path.stat().st_size <= MOST_TABLE_BYTES,
            f"{path} is over the limit of 50 GB for a table. Keep only the needed columns.",
        )
        with path.open("rb") as file:
            start = file.read(4)
        require(
            start != b"\xd0\xcf\x11\xe0",
            f"{path} is an old or password-protected Excel file. Save it as .xlsx or CSV.",
        )
        read = {b"PAR1": parquet_rows, b"PK\x03\x04": workbook_rows}.get(start, delimited_rows)
        header = Header(path, columns)
        yield from header.records(read(path, header))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def write_table(path: Path, records: Iterable[Record]) -> None:
    write_csv(path, Record._fields, records)


def written_records(path: Path) -> Iterator[Record]:
    """Exactly the records that `write_table` was given."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in islice(csv.reader(file), 1, None):
            require(len(row) == len(Record._fields), f"{path} is damaged: a row reads {row}.")
            yield Record(*map(unguard_cell, row))
