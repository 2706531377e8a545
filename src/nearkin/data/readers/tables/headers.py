"""Which of a table's columns hold what, and the records in its rows."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nearkin.data.catalog import Record
from nearkin.data.csv_files import unguard_cell
from nearkin.errors import InputError, did_you_mean, require
from nearkin.progress import log

Columns = Sequence[str]  # such as ["path=photo", "label=sku"]
Rows = Iterator[tuple[int, list[str]]]  # each with the number that its user would see

SEARCHED_ROWS = 50  # for the header, below any title

_COMMON_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img"),
    "label": ("label", "identity", "class", "classname"),
    "camera": ("camera",),
    "domain": ("domain",),
}


class Header:
    """A format's reader finds the header with `fits` and gives it to `adopt`, before any row."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self._path = path
        self._named = {field: name for field, _, name in (c.partition("=") for c in columns)}
        self.cells: list[str] = []
        self.places: list[int | None] = []

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row names a path column."""
        names = (*_COMMON_NAMES["path"], _plain(self._named.get("path", "path")))
        return any(_plain(cell) in names for cell in cells)

    def absence(self) -> InputError:
        return InputError(
            f"{self._path} has no header with a `{self._named.get('path', 'path')}` column. Start "
            "it with a row such as path,label, or name your own with --columns path=NAME."
        )

    def adopt(self, cells: list[str]) -> None:
        self.cells = cells
        self.places = [self._find(field) for field in Record._fields]
        others = [c.strip() for n, c in enumerate(cells) if n not in self.places and c.strip()]
        if self.places[1] is None and others:
            log.warning(
                f"{self._path} has no `label` column, so its images are unlabelled. If one of "
                f"{', '.join(others[:8])} holds labels, give --columns label=NAME."
            )

    def records(self, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Record]:
        """Labels stay text: 007, 7 and NA are three of them."""
        for line, row in rows:
            if len(row) != len(self.cells):
                row = self._fitted(line, row)
            image, *names = [
                "" if at is None else unguard_cell(row[at].strip()) for at in self.places
            ]
            if "\0" in image + "".join(names):
                raise InputError(f"{self._path}, line {line} holds a NUL character. Remove it.")
            if not image:
                require(
                    not any(names),
                    f"{self._path}, line {line} has no path. Fill it in or remove it.",
                )
            elif row != self.cells and image != "```":  # left by joining tables, or by pasting one
                # Labels that look the same must not become two classes.
                names = [unicodedata.normalize("NFC", name).replace("\xa0", " ") for name in names]
                yield Record(image.replace("\\", "/"), *names)

    def _fitted(self, line: int, row: list[str]) -> list[str]:
        width = len(self.cells)
        require(
            not "".join(row[width:]).strip(),
            f"{self._path}, line {line} has {len(row)} cells, but the header has {width}. "
            "Put quotation marks around values that hold the separator.",
        )
        return row[:width] + [""] * (width - len(row))

    def _find(self, field: str) -> int | None:
        names, asked = [_plain(cell) for cell in self.cells], self._named.get(field)
        taken = {_plain(name) for other, name in self._named.items() if other != field}
        common = [name for name in _COMMON_NAMES[field] if name not in taken]
        for wanted in ([_plain(asked)] if asked else [], common[:1], common):
            if found := [index for index, name in enumerate(names) if name in wanted]:
                require(
                    len(found) == 1,
                    f"{self._path} has several columns that could be the {field}: "
                    f"{', '.join(self.cells[index] for index in found)}. Name exactly one "
                    f"`{field}`, or give --columns {field}=NAME.",
                )
                return found[0]
            # Another table of the same command may be the one with that name, if this has its own.
            require(
                not asked or field in names,
                f"{self._path} has no column {asked}.{did_you_mean(asked or '', self.cells)}",
            )
        if field == "path":
            raise self.absence()
        return None


def as_text(value: object) -> str:
    """A typed cell as a CSV file would have it. Gaps turn whole numbers into floats: undo that."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).lower()) or name.strip()
