"""Records from CSV and TSV tables as people save them, and back to CSV."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from nearkin.data.catalog import Record
from nearkin.errors import InputError, require
from nearkin.files import replacing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

_COLUMN_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "identity", "class"),
    "camera": ("camera",),
    "domain": ("domain",),
}
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard_cell(text: str) -> str:
    """Undo `guard_cell`."""
    return text[1:] if text.startswith("'") and guard_cell(text[1:]) == text else text


def write_table(path: Path, records: Iterable[Record]) -> None:
    """Write records as UTF-8 CSV."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(Record._fields)
        writer.writerows(map(guard_cell, record) for record in records)


def written_records(path: Path) -> Iterator[Record]:
    """Exactly the records that `write_table` was given."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in islice(csv.reader(file), 1, None):
            require(len(row) == len(Record._fields), f"{path} is damaged: a row reads {row}.")
            yield Record(*map(unguard_cell, row))


def table_records(path: Path) -> Iterator[Record]:
    """The rows of a user's table. Labels stay text: 007, 7 and NA are three of them."""
    try:
        with path.open(encoding=_find_encoding(path), newline="") as file:
            header_line, delimiter, header = _find_header(path, islice(file, _HEADER_SEARCH_LINES))
            file.seek(0)
            reader = csv.reader(
                islice(file, header_line, None),
                delimiter=delimiter,
                skipinitialspace=True,
                strict=True,
            )
            rows = ((header_line + reader.line_num, row) for row in reader)
            yield from _read_rows(path, header, rows)
    except csv.Error as error:
        line = header_line + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotation marks.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _read_rows(
    path: Path, header: list[str], rows: Iterable[tuple[int, list[str]]]
) -> Iterator[Record]:
    columns = [_find_column(path, header, field) for field in Record._fields]
    width = len(header)
    for line, row in rows:
        if len(row) != width:
            require(
                not "".join(row[width:]).strip(),
                f"{path}, line {line} has {len(row)} cells, but the header has {width}. "
                "Put quotation marks around values that hold the separator.",
            )
            row = row + [""] * (width - len(row))
        image, *names = ["" if at is None else unguard_cell(row[at].strip()) for at in columns]
        if "\0" in "".join(row):
            raise InputError(f"{path}, line {line} holds a NUL character. Save it as plain CSV.")
        if not image:
            require(not any(names), f"{path}, line {line} has no path. Fill it in or remove it.")
        elif row != header:  # tables that were joined end to end repeat their header
            names = [unicodedata.normalize("NFC", name) for name in names]
            yield Record(image.replace("\\", "/"), *names)


def _find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
        if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        if b"\0" in start[:2]:
            return "utf-16-be" if start[0] == 0 else "utf-16-le"
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(path: Path, lines: Iterable[str]) -> tuple[int, str, list[str]]:
    """The first line that names a path column: its number, its delimiter and its cells."""
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            if any(_plain(cell) in _COLUMN_NAMES["path"] for cell in cells):
                splits_better = any(line.count(other) >= len(cells) for other in _DELIMITERS)
                if len(cells) > 1 or not splits_better:
                    return number, delimiter, cells
    raise InputError(
        f"{path} has no header with a `path` column. Start it with a line such as: path,label"
    )


def _find_column(path: Path, header: list[str], field: str) -> int | None:
    names = [_plain(cell) for cell in header]
    wanted = (field,) if field in names else _COLUMN_NAMES[field]
    found = [index for index, name in enumerate(names) if name in wanted]
    require(
        len(found) <= 1,
        f"{path} has several columns that could be the {field}: "
        f"{', '.join(header[index] for index in found)}. Name exactly one `{field}`.",
    )
    return found[0] if found else None
