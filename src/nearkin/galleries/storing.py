"""What the back ends store alike. Changing a number or a text here changes both their formats.

A mark is the hash of something that images or records are looked up by, such as farm=north.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from nearkin.data.catalog import Record
from nearkin.galleries.backend import LOOKUPS, Entry, Json, Pile, Result, field_texts
from nearkin.galleries.labels import number_of, spelled

ENROLLED = 0  # in the place of a pile's number
PILE_NUMBERS: dict[Pile, int] = {"strangers": 1, "review": 2, "bin": 3}


class Remembered:
    """Slow results that hold for one state of a gallery. Threads may share it."""

    def __init__(self, most: int = 16) -> None:
        self._most = most
        self._latest: tuple[str, dict[object, Any]] = "", {}

    def get(self, token: str, key: object, compute: Callable[[], Result]) -> Result:
        known, results = self._latest
        if known != token or len(results) > self._most:
            self._latest = _, results = token, {}
        if key not in results:
            results[key] = compute()
        return results[key]  # type: ignore[no-any-return]


def entry_bytes(entry: Entry) -> bytes | None:
    """All but the label. None for an image that came as a vector, and so has nothing else."""
    path, _, *others = entry.record
    cells = [path, *others, entry.root, entry.digest]
    return json.dumps(cells, separators=(",", ":")).encode() if any(cells) else None


def parse_entry(content: bytes | None, label: str) -> Entry:
    if content is None:
        return Entry(Record("", label))
    path, *others, root, digest = json.loads(content)
    return Entry(Record(path, label, *others), root, digest)


def cell_mark(column: str, value: str | None = None) -> int:
    """Without a value, that of all images that have one."""
    return number_of(f"any\0{column}" if value is None else f"cell\0{column}\0{value}")


def field_mark(field: str, value: str | None = None) -> int:
    """The same for the records that have one."""
    return number_of(f"any field\0{field}" if value is None else f"field\0{field}\0{value}")


def lookup_mark(lookup: str, value: str) -> int:
    return number_of(f"{lookup}\0{value}")


def marks_of(entry: Entry) -> Iterator[int]:
    path, _, camera, domain, group, _, split, _ = entry.record
    own = {"path": path, "camera": camera, "domain": domain, "group": group, "split": split}
    for column, cell in (entry.other_cells | own).items():
        if value := spelled(cell):
            yield cell_mark(column)
            yield cell_mark(column, value)
    for lookup in LOOKUPS:
        if value := getattr(entry, lookup):
            yield lookup_mark(lookup, value)


def marks_of_record(record: Json) -> Iterator[int]:
    for field, value in record.items():
        if texts := field_texts(value):
            yield field_mark(field)
            yield from (field_mark(field, text) for text in texts)
