"""CSV and TSV, in any common encoding."""

import codecs
import csv
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from nearkin.data.readers.tables.headers import SEARCHED_ROWS, Header, Rows
from nearkin.errors import InputError

_DELIMITERS = ",;\t|"
_LONGEST_LINE = 1 << 22


def delimited_rows(path: Path, header: Header) -> Rows:
    try:
        with path.open(encoding=_find_encoding(path), newline="") as file:
            lines = _lines(path, file)
            above, delimiter = _find_header(header, lines)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            for row in reader:
                yield above + reader.line_num, row
    except csv.Error as error:
        line = above + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotation marks.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, _LONGEST_LINE), ""):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{path} has a line of over 4 MB, so it is not a table of images.")
        yield line


def _find_header(header: Header, lines: Iterator[str]) -> tuple[int, str]:
    """Read up to the first line that names a path column; return its number and its delimiter."""
    for number, line in enumerate(islice(lines, SEARCHED_ROWS), start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            splits_better = any(line.count(other) >= len(cells) for other in _DELIMITERS)
            if header.fits(cells) and (len(cells) > 1 or not splits_better):
                header.adopt(cells)
                return number, delimiter
    raise header.absence()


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
