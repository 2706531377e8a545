"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from nearkin.files import replacing

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard_cell(text: str) -> str:
    """Undo `guard_cell`."""
    return text[1:] if text.startswith("'") and guard_cell(text[1:]) == text else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8, with formulas guarded."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows((guard_cell(str(cell)) for cell in row) for row in rows)


def drop_rows(path: Path, first_cells: Container[str]) -> None:
    """Take rows out of what `write_csv` wrote, if it is there. The file goes with its last row."""
    if not path.exists():
        return
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header, *rows = list(csv.reader(file)) or [[]]
    if kept := [map(unguard_cell, row) for row in rows if row and row[0] not in first_cells]:
        write_csv(path, header, kept)
    else:
        path.unlink()
