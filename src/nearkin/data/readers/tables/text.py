"""The lines of a text file, in its encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, TextIO

import charset_normalizer

from nearkin.data.readers.tables.headers import Header
from nearkin.errors import InputError

LONGEST_LINE = 1 << 22

_SAMPLE_BYTES = 1 << 20
_UTF_8 = "utf_8"


@contextmanager
def open_text(file: IO[bytes], header: Header) -> Iterator[TextIO]:
    """From the start, after any byte order mark. The file stays open."""
    header.remarks.applied.add("encoding")
    encoding = header.options.encoding or _detect_encoding(file, header)
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, newline="")
    try:
        if text.read(1) != "\ufeff":
            text.seek(0)
        yield text
    except UnicodeError as error:
        raise _not_text(header, encoding) from error
    finally:
        if not file.closed:
            text.detach()


def lines_of(text: TextIO, table: str) -> Iterator[str]:
    for line in iter(partial(text.readline, LONGEST_LINE), ""):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{table} has a line of over 4 MB, so it is not a table of images.")
        yield line


def _detect_encoding(file: IO[bytes], header: Header) -> str:
    sample = _telling_sample(file)
    allowed = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in sample[:8] else [_UTF_8, "cp1252"]
    # A table is not prose, so no encoding is dropped for giving text that looks odd.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=allowed, threshold=100, preemptive_behaviour=False
    )
    if any(_UTF_8 in match.could_be_from_charset for match in matches):
        return _UTF_8
    best = matches.best()
    if best is None:
        raise _not_text(header, "UTF-8, UTF-16 or Windows-1252")
    name = "Windows-1252" if best.encoding == "cp1252" else "UTF-16"
    header.remarks.notes.append(
        f"{header.table} is not UTF-8, and was read as {name}. If names look wrong, give "
        "--encoding NAME."
    )
    return best.encoding


def _telling_sample(file: IO[bytes]) -> bytes:
    """The first block that is not plain ASCII, ending between two characters."""
    file.seek(0)
    first = file.read(_SAMPLE_BYTES)
    blocks = chain([first], iter(partial(file.read, _SAMPLE_BYTES), b""))
    sample = first if b"\0" in first else next((b for b in blocks if not b.isascii()), first)
    while not sample[-1:].isascii() and (more := file.read(2)):
        sample += more
        if len(sample) > _SAMPLE_BYTES + 4096:
            break
    return sample


def _not_text(header: Header, encoding: str) -> InputError:
    return InputError(
        f"{header.table} is not text in {encoding}. Save it as UTF-8, or give --encoding NAME."
    )
