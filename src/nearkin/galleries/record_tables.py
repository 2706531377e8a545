"""Identities' records from a table. Cells stay text, so that a barcode keeps its zeros."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from nearkin.data.columns import Category
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.tables.cells import as_text, whole_numbers
from nearkin.data.readers.tables.column_names import COMMON_NAMES, OTHER_NAMES, plain
from nearkin.data.readers.tables.keyed import KeyedHeader, KeyedRow, keyed_rows
from nearkin.data.storage.locations import Location
from nearkin.errors import did_you_mean, require
from nearkin.galleries.backend import Json
from nearkin.progress import log
from nearkin.wording import some_of

_ADVICE = "Start it with a row such as label,price, or name your own with --columns label=NAME."
_SEPARATORS = re.compile(r"[;|\r\n]")
_LOOKS_LIKE_A_LIST = re.compile(r"[;|]")
_QUOTED = r"""'[^'\\]*'|"[^"\\]*\""""
_AS_NUMPY_WRITES = re.compile(rf"\[(?:{_QUOTED})(?:\s+(?:{_QUOTED}))+]")
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d\d")


def read_records(table: Location, lists: Collection[str], options: ReadOptions) -> dict[str, Json]:
    """Each has every column, with None for an empty cell.

    A field is a list if `lists` names it, if its cells are written as lists, or if one label has
    several values for it.
    """
    rows = _rows_in(table, options)
    fields = dict.fromkeys(name for name, _ in rows[0].cells)
    require(fields, f"{table} has only labels. {_ADVICE}")
    for name in lists:
        is_there = plain(name) in map(plain, fields)
        require(is_there, f"{table} has no column {name}.{did_you_mean(name, fields)}")
    lists = {name for name in fields if plain(name) in map(plain, lists)}
    labels = whole_numbers(Category.of(row.key for row in rows))
    values: dict[str, dict[str, list[str]]] = defaultdict(lambda: {name: [] for name in fields})
    listed = set(lists)
    for place, row in enumerate(rows):
        own = values[labels[place]]
        for name, text in row.cells:
            members = _written_list(text)
            if members is not None:
                listed.add(name)
            elif name in lists:
                members = _split(text)
            own[name] += [text] if members is None else members
    for own in values.values():
        own |= {name: list(dict.fromkeys(filter(None, texts))) for name, texts in own.items()}
    listed |= _with_several_values(table, values, listed)
    _warn_of_odd_cells(table, rows, listed)
    return {
        label: {name: _value(texts, name in listed) for name, texts in own.items()}
        for label, own in values.items()
    }


def _rows_in(table: Location, options: ReadOptions) -> list[KeyedRow]:
    named = options.named_columns
    require(named.keys() <= {"label"}, "For a table of records, --columns names only the label.")
    keys = list(named.values()) or [*COMMON_NAMES["label"], *OTHER_NAMES["label"]]
    rows = list(keyed_rows(table, KeyedHeader(str(table), keys, _ADVICE, options.encoding)))
    require(rows, f"{table} has no rows.")
    return rows


def _written_list(text: str) -> list[str] | None:
    """As JSON, Python or NumPy writes one. That is also how the lists of typed formats arrive."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    if _AS_NUMPY_WRITES.fullmatch(text):
        return [member[1:-1] for member in re.findall(_QUOTED, text)]
    members: Any = None
    with suppress(ValueError, RecursionError):
        members = json.loads(text, parse_float=str)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # Python would also join ['a' 'b', 'c'] into two.
        if members is None and repr(written := ast.literal_eval(text)) == text:
            members = written
    return None if members is None else [as_text(each).strip() for each in members]


def _split(text: str) -> list[str]:
    """Where semicolons or bars part the members, those may hold commas."""
    members = _SEPARATORS.split(text) if _SEPARATORS.search(text) else text.split(",")
    return [member.strip() for member in members]


def _with_several_values(
    table: Location, values: dict[str, dict[str, list[str]]], listed: set[str]
) -> set[str]:
    """The fields that become lists unasked. The user is told, as two prices are a mistake."""
    examples = {
        name: label
        for label, own in values.items()
        for name, texts in own.items()
        if len(texts) > 1 and name not in listed
    }
    for name, label in examples.items():
        log.warning(
            f"{name} is kept as a list, since {table} gives {label} several values: "
            f"{some_of(values[label][name])}. If that is meant, --lists {name} says so."
        )
    return set(examples)


def _warn_of_odd_cells(table: Location, rows: list[KeyedRow], listed: set[str]) -> None:
    cells = [cell for row in rows for cell in row.cells]
    separated = {name for name, text in cells if _LOOKS_LIKE_A_LIST.search(text)}
    for name in sorted(separated - listed):
        log.warning(f"Each cell of {name} is kept as one text. For lists, add --lists {name}.")
    rounded = {name: text for name, text in cells if _ROUNDED_BY_A_SPREADSHEET.fullmatch(text)}
    for name, text in rounded.items():
        log.warning(
            f"{name} of {table} holds {text}. If a spreadsheet has rounded a long number, format "
            "that column as text and enter it again."
        )


def _value(texts: list[str], is_list: bool) -> list[str] | str | None:
    if not texts:
        return None
    return texts if is_list else texts[0]
