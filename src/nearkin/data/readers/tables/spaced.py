"""Lists whose cells are separated by spaces, which a path or a label may hold too."""

import re
from collections.abc import Iterable

from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix
from nearkin.data.readers.tables.headers import Header, Rows

SPACE = " "

_CELL = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_NUMBER = re.compile(r"-?[\d.]+")


def split_at_spaces(line: str) -> list[str]:
    """The words of a path stay together, from any leading numbers up to its extension."""
    cells = _words(line)
    start = next((at for at, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)), 0)
    end = next((at for at, cell in enumerate(cells) if has_suffix(cell, IMAGE_SUFFIXES)), 0)
    is_followed = end + 1 < len(cells)  # or the words before it are as likely other columns
    if start < end and (is_followed or "/" in "".join(cells[start:end])):
        cells[start : end + 1] = [SPACE.join(cells[start : end + 1])]
    return cells


def _words(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [quoted or bare for quoted, bare in _CELL.findall(line)]


def spaced_rows(header: Header, lines: Iterable[str], above: int) -> Rows:
    width = len(header.cells)
    path = header.places.get("path", width)
    ends_with_label = header.places.get("label") == width - 1
    for number, line in enumerate(lines, start=above + 1):
        cells = _words(line)
        ends = (at for at in range(path, len(cells)) if has_suffix(cells[at], IMAGE_SUFFIXES))
        end = next(ends, path)
        if end > path:
            cells[path : end + 1] = [SPACE.join(cells[path : end + 1])]
        if ends_with_label and len(cells) > width:
            cells[width - 1 :] = [SPACE.join(cells[width - 1 :])]
        if not line.startswith("# "):
            yield number, cells
