"""JSON Lines, and a JSON list of objects."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TextIO

from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.tables.cells import as_text
from nearkin.data.readers.tables.earlier_coco import COCO_LABELS, coco_objects, is_coco
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header, Rows
from nearkin.data.readers.tables.text import lines_of, open_text
from nearkin.errors import InputError, require

MOST_JSON_BYTES = 10**9

Objects = Iterable[tuple[int, Mapping[str, Any]]]  # each with its number


def json_rows(file: IO[bytes], header: Header) -> Rows:
    size = file.seek(0, os.SEEK_END)
    with open_text(file, header) as text:
        start = text.tell()
        is_lines = _is_json_lines(text, header.table)
        text.seek(start)
        if is_lines:  # a key may first appear on the last line, so they are read twice
            header.adopt(keys_of(_objects_in_lines(text, header.table)))
            text.seek(start)
            yield from object_rows(header, _objects_in_lines(text, header.table))
            return
        require(
            size <= MOST_JSON_BYTES,
            f"{header.table} is over the limit of 1 GB for one JSON value. Save it as JSON Lines.",
        )
        document = _parse(text.read(), header.table, 0)
    yield from _document_rows(document, header)


def keys_of(objects: Objects) -> list[str]:
    keys: dict[str, None] = {}
    for _, fields in objects:
        keys |= dict.fromkeys(fields)
    return list(keys)


def object_rows(header: Header, objects: Objects) -> Rows:
    """For a header that has been adopted."""
    wanted = {at: header.cells[at] for at in header.wanted()}
    single = [header.cells[at] for field, at in header.places.items() if field in CORE_FIELDS]
    for number, fields in objects:
        for key in single:
            if isinstance(fields.get(key), list | tuple | dict):
                raise InputError(
                    f"{header.table}, item {number} has a list or an object for its {key}. Give "
                    "one value, or name another column with --columns."
                )
        row = [""] * len(header.cells)
        for place, key in wanted.items():
            row[place] = as_text(fields.get(key))
        yield number, row


def _document_rows(document: Any, header: Header) -> Rows:
    labels: Sequence[str] = ()
    if header.options.earlier_rules and is_coco(document):
        document = coco_objects(document, header.table, header.remarks)
        labels = COCO_LABELS
    require(
        isinstance(document, list) and all(isinstance(item, dict) for item in document),
        f"{header.table} is not JSON Lines, a list of objects or an export that nearkin knows. "
        'Give one object for each image, such as {"path": "a.jpg", "label": "owl"}.',
    )
    keys = keys_of(enumerate(document))
    varied = (key for key in labels if len({str(item.get(key)) for item in document}) > 1)
    label = next(varied, None)
    header.adopt(keys, **({} if label is None else {"label": keys.index(label)}))
    return object_rows(header, enumerate(document, start=1))


def _is_json_lines(text: TextIO, table: str) -> bool:
    """Whether the first line is a whole object, and not a document that was saved on one line."""
    lines = iter(lambda: text.readline(1 << 22), "")
    first = next((line for line in lines if not _is_blank(line)), "{}")
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):
        return not table.lower().endswith(".json") and first.strip()[:1] != "["
    return isinstance(value, dict) and not is_coco(value)


def _objects_in_lines(text: TextIO, table: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for number, line in enumerate(lines_of(text, table), start=1):
        if not _is_blank(line):
            value = _parse(line.lstrip("\ufeff").rstrip(), table, number - 1)
            if not isinstance(value, dict):
                raise InputError(f"{table}, line {number} is not a JSON object. Correct it.")
            yield number, value


def _is_blank(line: str) -> bool:
    return not line.strip() or line.startswith(("#", "//", "```"))  # comments, or pasting


def _parse(text: str, table: str, lines_above: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = lines_above + getattr(error, "lineno", 1)
        reason = getattr(error, "msg", error)
        raise NotUnderstood(f"{table}, line {line} is not JSON: {reason}. Correct it.") from error
