"""The one row that says what state the database is in."""

import json
from dataclasses import dataclass
from functools import lru_cache

from nearkin.files import check_format_version
from nearkin.galleries.backend import Damaged, State, StoredModel
from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.folder import FORMAT_VERSION
from nearkin.galleries.local.heap import NO_BLOB, checksum, is_intact
from nearkin.records import as_dict, from_dict

OWNER = 1  # of the header, and of the heap's rows that it points to


@dataclass(frozen=True)
class HeldFile:
    """`chunks` are in the heap, and `checksum` is of the whole."""

    checksum: int
    chunks: list[int]


@dataclass(frozen=True)
class HeldModel:
    """Attributes:
    space: its key in the table of vectors.
    calibration: in the heap.
    """

    model: StoredModel
    space: int
    file: HeldFile
    calibration: int = NO_BLOB


@dataclass(frozen=True)
class Header:
    """Attributes:
    models: by name. The current one, the `previous` one, and any that are staged.
    columns: the user's own that any image has had, and the fields that any record has.
    next_aside: the next negative id.
    last_blob, wasted: see `Heap`.
    """

    state: State
    models: dict[str, HeldModel]
    columns: list[str]
    previous: str | None = None
    detector: HeldFile | None = None
    next_aside: int = -2
    next_space: int = 0
    last_blob: int = 0
    wasted: int = 0

    @property
    def current(self) -> HeldModel:
        return self.models[self.state.model.name]


def read_header(connection: Connection, table: str = "state") -> Header:
    rows = connection.run(f"SELECT checksum, content FROM {table}")
    if len(rows) != 1 or not is_intact(OWNER, *rows[0]):
        raise connection.damaged("the record of its state fails its checksum")
    version, header = _parsed(rows[0][1])
    if header is None:
        check_format_version(connection.path, version, FORMAT_VERSION)
        raise connection.damaged("it has no format version that nearkin ever wrote")
    return header


def read_either_header(connection: Connection) -> Header:
    try:
        return read_header(connection)
    except Damaged:
        return read_header(connection, "spare_state")


def write_header(connection: Connection, header: Header) -> None:
    content = json.dumps({"format_version": FORMAT_VERSION, **as_dict(header)}).encode()
    for table in ("state", "spare_state"):
        connection.run(f"DELETE FROM {table}")
        connection.run(f"INSERT INTO {table} VALUES (?, ?)", checksum(OWNER, content), content)


@lru_cache(8)
def _parsed(content: bytes) -> tuple[int, Header | None]:
    values = json.loads(content)
    version = values["format_version"]
    return version, from_dict(Header, values) if version == FORMAT_VERSION else None
