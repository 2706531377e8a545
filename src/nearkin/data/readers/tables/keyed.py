"""Tables that list something other than images, in every format that those may have."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from nearkin.data.csv_files import unguard_cell
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables import table_rows
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header
from nearkin.data.readers.tables.records import is_units_or_total
from nearkin.data.storage.locations import Location
from nearkin.errors import InputError, require
from nearkin.progress import log


class KeyedRow(NamedTuple):
    """`cells` are the other columns' names and texts. A name may come several times."""

    line: int
    key: str
    cells: list[tuple[str, str]]


class KeyedHeader(Header):
    """That of a table whose rows each have a key.

    Args:
        keys: what its column may be called, the likeliest first.
        advice: a sentence for a table that has none.
    """

    is_exact = True

    def __init__(self, table: str, keys: Sequence[str], advice: str, encoding: str | None) -> None:
        options = ReadOptions.parse(encoding=encoding)
        super().__init__(table, options, Remarks())
        self._keys = keys
        self._advice = advice

    def fits(self, cells: Sequence[str]) -> bool:
        return self._names_one_of(self._keys[:1], cells)

    def may_fit(self, cells: Sequence[str]) -> bool:
        return self._names_one_of(self._keys, cells)

    def absence(self) -> InputError:
        return InputError(
            f"{self.table} has no header with a `{self._keys[0]}` column and others. {self._advice}"
        )

    def adopt(self, cells: list[str], **fallbacks: int) -> None:
        names = list(map(plain, cells))
        key = next((key for key in self._keys if plain(key) in names), None)
        if key is None:
            raise self.absence()
        require(names.count(plain(key)) == 1, f"{self.table} has several columns called {key}.")
        self.cells = cells
        self.places = {"label": names.index(plain(key))}
        if key != self._keys[0]:
            self.remarks.notes.append(f"Took {cells[self.key].strip()} for the {self._keys[0]}.")

    @property
    def key(self) -> int:
        return self.places["label"]

    def other_columns(self) -> dict[int, str]:
        return {place: _text(name) for place, name in enumerate(self.cells) if place != self.key}

    def _names_one_of(self, keys: Sequence[str], cells: Sequence[str]) -> bool:
        names = set(map(plain, cells)) - {""}
        return len(names) > 1 and not names.isdisjoint(map(plain, keys))


def keyed_rows(table: Location, header: KeyedHeader) -> Iterator[KeyedRow]:
    """No message quotes a cell, since it may be a secret."""
    columns: dict[int, str] = {}
    unnamed: set[int] = set()
    with closing(table_rows(table, header)) as rows:
        for line, given in rows:
            columns = columns or header.other_columns()
            row = list(map(_text, given))
            if given == header.cells or not any(row) or _is_remark(row):
                continue
            width = len(header.cells)
            require(
                not any(row[width:]),
                f"{table}, line {line} has {len(row)} cells, but the header has {width}. Put "
                "quotation marks around values that hold the separator.",
            )
            row += [""] * (width - len(row))
            key = row[header.key]
            if is_units_or_total([key] if key else row):
                log.info(f"Ignored line {line} of {table}, which holds units or totals.")
                continue
            require(key, f"{table}, line {line} has no {header.cells[header.key]}. Fill it in.")
            unnamed.update(at + 1 for at, name in columns.items() if row[at] and not name)
            yield KeyedRow(line, key, [(name, row[at]) for at, name in columns.items() if name])
    for note in header.remarks.notes:
        log.info(note)
    for number in sorted(unnamed):
        log.warning(f"Ignored column {number} of {table}, which has no name.")


def _is_remark(row: list[str]) -> bool:
    """A comment, or the fence that is left by pasting a table."""
    return row[0].startswith(("# ", "```"))


def _text(cell: str) -> str:
    return unguard_cell(unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip())
