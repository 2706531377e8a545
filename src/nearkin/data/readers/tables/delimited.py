"""CSV, TSV and lists separated by spaces, with or without a header."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice, product
from typing import IO, NamedTuple

from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix
from nearkin.data.readers.tables.column_names import COMMON_NAMES, OTHER_NAMES, plain
from nearkin.data.readers.tables.headers import SEARCHED_ROWS, Header, Rows
from nearkin.data.readers.tables.spaced import SPACE, spaced_rows, split_at_spaces
from nearkin.data.readers.tables.text import LONGEST_LINE, lines_of, open_text

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"-?[\d.]+")


class _Start(NamedTuple):
    """How many lines are above the first row, and what separates cells."""

    above: int
    delimiter: str


def delimited_rows(file: IO[bytes], header: Header) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    with open_text(file, header) as text:
        lines = lines_of(text, header.table)
        first = list(islice(lines, SEARCHED_ROWS))
        start = (
            _below_named_header(header, first, header.fits)
            or _at_first_image(header, first)
            or _below_named_header(header, first, header.may_fit)
            or _below_spaced_header(header, first)
        )
        if start is None:
            raise header.absence()
        body = chain(first[start.above :], lines)
        if start.delimiter == SPACE:
            yield from spaced_rows(header, body, start.above)
        else:
            yield from _csv_rows(header, body, start)


def _csv_rows(header: Header, lines: Iterator[str], start: _Start) -> Rows:
    reader = csv.reader(lines, delimiter=start.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield start.above + reader.line_num, row
    except csv.Error as error:
        line = start.above + reader.line_num
        raise NotUnderstood(
            f"{header.table}, line {line}: {error}. Check its quotation marks."
        ) from error


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACE:
        return split_at_spaces(line)
    return next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])


def _below_named_header(
    header: Header, lines: list[str], fits: Callable[[list[str]], bool]
) -> _Start | None:
    for (number, line), delimiter in product(enumerate(lines, start=1), _DELIMITERS):
        cells = _cells(line, delimiter)
        splits_better = any(line.count(other) >= len(cells) for other in _DELIMITERS)
        is_row = _image_place(cells) is not None
        if fits(cells) and not is_row and (len(cells) > 1 or not splits_better):
            header.adopt(cells)
            return _Start(number, delimiter)
    return None


def _below_spaced_header(header: Header, lines: list[str]) -> _Start | None:
    """For paths without extensions. Prose may hold the word "image", but has ragged lines."""
    rows = [split_at_spaces(line) for line in lines]
    for number, cells in enumerate(rows, start=1):
        widths = {len(row) for row in rows[number:] if row}
        if (header.fits(cells) or header.may_fit(cells)) and widths == {len(cells)}:
            header.adopt(cells)
            return _Start(number, SPACE)
    return None


def _at_first_image(header: Header, lines: list[str]) -> _Start | None:
    """Find the path column by its content. The line above is the header, if it looks like one."""
    for (number, line), delimiter in product(enumerate(lines), _DELIMITERS + SPACE):
        cells = _cells(line, delimiter)
        place = _image_place(cells)
        if place is None or (len(cells) == 1 and delimiter != SPACE):
            continue
        above = next((line for line in reversed(lines[:number]) if line.strip()), "")
        names = _cells(above.lstrip("#"), delimiter)
        if _is_header(header, names, len(cells), delimiter):
            header.adopt(names, path=place)
        else:
            _adopt_numbers(header, [_cells(line, delimiter) for line in lines[number:]], delimiter)
        return _Start(number, delimiter)
    return None


def _is_header(header: Header, cells: list[str], width: int, delimiter: str) -> bool:
    if delimiter != SPACE:
        return len(cells) >= width and sum(bool(cell.strip()) for cell in cells) > 1
    names = chain(*COMMON_NAMES.values(), *OTHER_NAMES.values(), header.named.values())
    known = set(map(plain, cells)) & set(map(plain, names))
    return len(known) >= (1 if len(cells) == width else 2)  # a title may have one such word


def _adopt_numbers(header: Header, rows: list[list[str]], delimiter: str) -> None:
    """The label follows the path or, in a list of two columns, comes before it."""
    place = _image_place(rows[0]) or 0
    width = max(map(len, rows))
    later_cells = (cell for row in rows for cell in row[place + 2 :])
    if delimiter == SPACE and not header.named and not all(map(_NUMBER.fullmatch, later_cells)):
        width = place + 2  # a label of several words
    fallbacks = {"path": place}
    if place + 1 < width:
        fallbacks["label"] = place + 1
    elif width == 2 and not _counts_rows([row[0] for row in rows if row]):
        fallbacks["label"] = 0
    header.is_numbered = True
    header.adopt([str(number) for number in range(1, width + 1)], **fallbacks)


def _counts_rows(cells: list[str]) -> bool:
    return all(map(_NUMBER.fullmatch, cells)) and len(set(cells)) == len(cells)


def _image_place(cells: list[str]) -> int | None:
    images = (at for at, cell in enumerate(cells) if has_suffix(cell.strip(), IMAGE_SUFFIXES))
    return next(images, None)
