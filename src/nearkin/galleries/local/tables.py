"""The database's tables. SQLite has no checksums, so each row that an answer rests on has its own.

A lost row fails no checksum. So whatever lists rows is compared with a count kept elsewhere.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.galleries.backend import (
    ATTACHMENTS,
    Integers,
    Mask,
)
from nearkin.galleries.local.connection import Connection

Rows = NDArray[np.void]  # with a field for each column

_APPLICATION_ID = int.from_bytes(b"nkin")

# In the order in which VACUUM makes them again, so that each always starts on the same page.
_SCHEMA = """
CREATE TABLE state (checksum INTEGER, content BLOB);
CREATE TABLE heap (
    id INTEGER PRIMARY KEY, kind TEXT, owner INTEGER, checksum INTEGER, content BLOB
);

-- Those in piles too. `occasion` stands for the group. The five after it point into the heap.
CREATE TABLE images (
    id INTEGER PRIMARY KEY, pile INTEGER, identity INTEGER, occasion INTEGER,
    entry INTEGER, thumbnail INTEGER, upload INTEGER, details INTEGER, note INTEGER, seal INTEGER
);

-- `images` counts those that are enrolled, and `aside` those in piles.
CREATE TABLE identities (
    id INTEGER PRIMARY KEY, label INTEGER, record INTEGER, images INTEGER, aside INTEGER,
    is_odd INTEGER, seal INTEGER
);

-- Models that can search each other's vectors share a `space`.
CREATE TABLE vectors (
    space INTEGER, image INTEGER, vector INTEGER, PRIMARY KEY (space, image)
) WITHOUT ROWID;

-- A mark is the hash of something that images are looked up by, such as farm=north. Under the
-- mark of a record's field, `image` is the number of that record in the heap.
CREATE TABLE marks (mark INTEGER, image INTEGER, PRIMARY KEY (mark, image)) WITHOUT ROWID;
CREATE TABLE tallies (id INTEGER PRIMARY KEY, images INTEGER, sum_of_ids INTEGER, seal INTEGER);

CREATE TABLE history (change INTEGER PRIMARY KEY, token TEXT, checksum INTEGER, event BLOB);
CREATE TABLE erased (image INTEGER PRIMARY KEY, change INTEGER);

-- A memo's id is the number of its content in the heap.
CREATE TABLE memos (
    id INTEGER PRIMARY KEY, change INTEGER, images INTEGER, sum_of_ids INTEGER, seal INTEGER
);
CREATE TABLE memo_images (memo INTEGER, image INTEGER, PRIMARY KEY (memo, image)) WITHOUT ROWID;

-- Nothing can be salvaged without the state, so it is also kept on a page far from the first.
CREATE TABLE spare_state (checksum INTEGER, content BLOB);

CREATE INDEX images_by_identity ON images (identity);
CREATE INDEX images_in_piles ON images (pile) WHERE pile;
CREATE INDEX identities_by_record ON identities (record) WHERE record;
CREATE INDEX odd_identities ON identities (id) WHERE is_odd;
CREATE INDEX erased_by_change ON erased (change);
CREATE INDEX memos_by_change ON memos (change);
CREATE INDEX memos_by_image ON memo_images (image)
"""

_ROWS_AT_A_TIME = 1 << 14
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def create_tables(connection: Connection) -> None:
    connection.set(application_id=_APPLICATION_ID)
    for statement in _SCHEMA.split(";"):
        connection.run(statement)


class SealedTable:
    """A table of whole numbers, whose first column is its key and whose last is their checksum."""

    def __init__(self, name: str, *columns: str) -> None:
        self.name = name
        self.columns = columns
        self._dtype = np.dtype([(column, np.int64) for column in columns])
        self._select = ", ".join(f"{name}.{column}" for column in (*columns, "seal"))

    def blank(self, keys: Integers) -> Rows:
        rows = np.zeros(len(keys), self._dtype)
        rows["id"] = keys
        return rows

    def get(self, connection: Connection, keys: Integers) -> tuple[Rows, Mask]:
        """In order, with which were found. The others are blank."""
        rows, is_found = self.blank(keys), np.zeros(len(keys), bool)
        for start in range(0, len(keys), _ROWS_AT_A_TIME):
            found = connection.run(
                f"SELECT asked.key, {self._select} FROM json_each(?) AS asked "
                f"CROSS JOIN {self.name} ON {self.name}.id = asked.value",
                str(keys[start : start + _ROWS_AT_A_TIME].tolist()),
            )
            cells = self._as_array(connection, found, 1)
            places = start + cells[:, 0]
            rows[places], is_found[places] = self._checked(connection, cells[:, 1:]), True
        return rows, is_found

    def where(self, connection: Connection, condition: str = "true", *values: object) -> Rows:
        statement = f"SELECT {self._select} FROM {self.name} WHERE {condition}"
        found = connection.run(statement, *values)
        return self._checked(connection, self._as_array(connection, found, 0))

    def put(self, connection: Connection, rows: Rows) -> None:
        cells = np.ascontiguousarray(rows).view(np.int64).reshape(len(rows), len(self.columns))
        sealed = np.column_stack([cells, self._seals(cells)])
        slots = ", ".join("?" * sealed.shape[1])
        connection.run_for_each(f"REPLACE INTO {self.name} VALUES ({slots})", sealed.tolist())

    def delete(self, connection: Connection, keys: Integers) -> None:
        connection.run(f"DELETE FROM {self.name} WHERE id IN {LISTED}", str(keys.tolist()))

    def _as_array(self, connection: Connection, found: list[Any], extra: int) -> Integers:
        return as_integers(connection, found).reshape(len(found), len(self.columns) + 1 + extra)

    def _checked(self, connection: Connection, sealed: Integers) -> Rows:
        cells = np.ascontiguousarray(sealed[:, :-1])
        if (self._seals(cells) != sealed[:, -1]).any():
            raise connection.damaged(f"a row of its {self.name} fails its checksum")
        return cells.view(self._dtype)[:, 0]

    def _seals(self, cells: Integers) -> Integers:
        mixed = (cells.view(np.uint64) + np.uint64(1)) @ self._weights  # wraps around
        seals: Integers = ((mixed ^ mixed >> np.uint64(32)) & np.uint64(0x7FFFFFFF)).view(np.int64)
        return seals

    @cached_property
    def _weights(self) -> NDArray[np.uint64]:
        return np.full(len(self.columns), _MULTIPLIER).cumprod()


LISTED = "(SELECT value FROM json_each(?))"  # takes a list of numbers, as text

IMAGES = SealedTable("images", "id", "pile", "identity", "occasion", "entry", *ATTACHMENTS)
IDENTITIES = SealedTable("identities", "id", "label", "record", "images", "aside", "is_odd")
TALLIES = SealedTable("tallies", "id", "images", "sum_of_ids")
MEMOS = SealedTable("memos", "id", "change", "images", "sum_of_ids")


def as_integers(connection: Connection, rows: list[Any]) -> Integers:
    """All cells, row after row."""
    try:
        return np.array(rows, np.int64).ravel()
    except (OverflowError, TypeError, ValueError) as error:
        raise connection.damaged("a table holds something other than a number") from error
