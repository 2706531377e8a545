"""The records in a table's rows."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from nearkin.data.catalog import Record
from nearkin.data.csv_files import unguard_cell
from nearkin.data.readers.part_names import is_part, join_parts, part_in_cell
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.tables.cells import as_flag
from nearkin.data.readers.tables.frame_columns import adopt_frame_columns
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header, Rows
from nearkin.data.readers.tables.review import REVIEWED_ROWS, review_columns

_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_JSON = re.compile(r"""[\[{]\s*([\[{"']|-?[\d.]+\s*,)""")
_UNIT = re.compile(r"\(.*\)|\[\D*\]|-+")


def records_in(header: Header, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Record]:
    """Labels stay text: 007, 7 and NA are three of them. Reading a row must adopt the header."""
    filled = _filled_rows(header, rows)
    first = list(islice(filled, REVIEWED_ROWS))
    frames = adopt_frame_columns(header, [row for _, row in first])
    classes = review_columns(header, [row for _, row in first])
    places = [header.places.get(field) for field in CORE_FIELDS]
    details = _Details(header, classes)
    for line, cells in chain(first, filled):
        row = frames.resolved(line, cells) if frames else cells
        image, *names = ["" if at is None else unguard_cell(row[at].strip()) for at in places]
        together = image + "".join(names)
        if "\0" in together:
            raise NotUnderstood(f"{header.table}, line {line} holds a NUL character. Remove it.")
        if names[0][-1:] in "]}" and _JSON.match(names[0]) and not header.options.earlier_rules:
            raise NotUnderstood(
                f"{header.table}, line {line} has JSON for a label: {names[0][:60]}. Give one name "
                "a row, or name another column with --columns label=NAME."
            )
        if not together.isascii():
            names = list(map(_one_spelling, names))
        record = Record(image.replace("\\", "/"), *names)
        yield details.added_to(record, line, row) if details.exist else record
    if details.rows_of_several_classes:
        header.remarks.warnings.append(
            f"{details.rows_of_several_classes:,} rows of {header.table} have a 1 for several "
            "classes, and are read as unlabelled."
        )


def _filled_rows(header: Header, rows: Iterable[tuple[int, list[str]]]) -> Rows:
    """The rows that have a path, each as wide as the header."""
    for line, row in rows:
        width = len(header.cells)
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise NotUnderstood(
                    f"{header.table}, line {line} has {len(row)} cells, but the header has "
                    f"{width}. Put quotation marks around values that hold the separator."
                )
            row = row[:width] + [""] * (width - len(row))
        image = row[header.places["path"]].strip()
        if image.lower() in _TOTALS or (not image and is_units_or_total(row)):
            header.remarks.ignored.append(f"line {line} of {header.table}, which names no image")
        elif not image:
            core = (header.places[field] for field in CORE_FIELDS if field in header.places)
            places = range(width) if header.is_numbered else core
            if any(row[place].strip() for place in places):
                raise NotUnderstood(
                    f"{header.table}, line {line} has no path. Fill it in or remove it."
                )
        elif row != header.cells and image != "```":  # left by joining tables, or by pasting one
            yield line, row


def is_units_or_total(row: list[str]) -> bool:
    filled = list(filter(None, map(str.strip, row)))
    return bool(filled) and (filled[0].lower() in _TOTALS or all(map(_UNIT.fullmatch, filled)))


def _one_spelling(name: str) -> str:
    """Labels that look the same must not become two classes."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


class _Details:
    """The columns that most tables lack: groups, boxes, parts, one for each class, and others."""

    def __init__(self, header: Header, classes: list[int]) -> None:
        self._header = header
        self._classes = {place: _one_spelling(header.cells[place].strip()) for place in classes}
        self._group = header.places.get("group")
        self._split = header.places.get("split")
        self._others = {at: key for at, key in header.other_columns().items() if at not in classes}
        has_places = self._group is not None or self._split is not None
        self.exist = bool(has_places or classes or header.box or header.flags or self._others)
        self.rows_of_several_classes = 0

    def added_to(self, record: Record, line: int, row: list[str]) -> Record:
        label = self._class_of(row) if self._classes else record.label
        group = "" if self._group is None else unguard_cell(row[self._group].strip())
        return record._replace(
            label=label,
            group=_one_spelling(group),
            box=self._box_of(line, row),
            split=self._part(row),
            columns=self._other_cells(row),
        )

    def _other_cells(self, row: list[str]) -> str:
        cells = {name: _one_spelling(row[place].strip()) for place, name in self._others.items()}
        filled = {name: unguard_cell(cell) for name, cell in cells.items() if cell}
        return json.dumps(filled) if filled else ""

    def _class_of(self, row: list[str]) -> str:
        names = [name for place, name in self._classes.items() if as_flag(row[place])]
        if len(names) > 1:
            self.rows_of_several_classes += 1
        return names[0] if len(names) == 1 else ""

    def _box_of(self, line: int, row: list[str]) -> str:
        box = self._header.box
        if box is None:
            return ""
        try:
            return box.text(row)
        except ValueError as error:
            cells = ", ".join(row[place][:40] for place in box.places)
            raise NotUnderstood(
                f"{self._header.table}, line {line} has the box {cells}, which is not four "
                "numbers. Correct it, or give --columns box=none to use whole images."
            ) from error

    def _part(self, row: list[str]) -> str:
        part = "" if self._split is None else part_in_cell(row[self._split].strip())
        flags = self._header.flags
        if not flags or part == "train" or (part and not is_part(part)):
            return part
        marks = [mark for place, mark in flags.items() if as_flag(row[place])]
        if part or marks:
            return join_parts(*marks, part)
        return "test" if "train" in flags.values() else "train"
