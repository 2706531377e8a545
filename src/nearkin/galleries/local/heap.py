"""The one table that holds users' bytes: vectors, pictures, records, labels and models.

When SQLite moves a row between pages it can leave a copy behind, even with `secure_delete`. Rows
move when others are inserted among them, deleted, or grown. Here rows are only appended, and are
erased by emptying them, so none ever moves. The other tables hold numbers, which point here.
A row's `kind` and `owner` are only read to salvage it.
"""

import zlib
from collections.abc import Sequence

from nearkin.galleries.local.connection import Connection

NO_BLOB = 0

Bytes = bytes | memoryview


def vector_kind(space: int) -> str:
    return f"vector {space}"


def checksum(owner: int, content: Bytes) -> int:
    """It covers the number of whatever owns the content, so a wrong pointer fails it too."""
    return zlib.crc32(content, owner & 0xFFFFFFFF)


def is_intact(owner: int, stored_checksum: object, content: object) -> bool:
    return isinstance(content, bytes) and checksum(owner, content) == stored_checksum


class Heap:
    """Attributes:
    last: the number of its last row.
    wasted: the bytes that erasing has left unusable, until the database is packed again.
    """

    def __init__(self, connection: Connection, last: int) -> None:
        self.last = last
        self.wasted = 0
        self._connection = connection

    def get(self, what: str, owners: Sequence[int], blobs: Sequence[int]) -> list[bytes]:
        """`what` names one in a message, with {} for its owner."""
        rows = self._connection.run(
            "SELECT checksum, content FROM json_each(?) AS asked "
            "LEFT JOIN heap ON heap.id = asked.value",
            str(list(blobs)),
        )
        for owner, row in zip(owners, rows, strict=True):
            if not is_intact(owner, *row):
                raise self._connection.damaged(f"{what.format(owner)} fails its checksum")
        return [content for _, content in rows]

    def put(self, kind: str, owners: Sequence[int], contents: Sequence[Bytes | None]) -> list[int]:
        """Returns their numbers, with `NO_BLOB` for None."""
        blobs, rows = [], []
        for owner, content in zip(owners, contents, strict=True):
            if content is None:
                blobs.append(NO_BLOB)
            else:
                self.last += 1
                blobs.append(self.last)
                rows.append((self.last, kind, owner, checksum(owner, content), content))
        self._connection.run_for_each("INSERT INTO heap VALUES (?, ?, ?, ?, ?)", rows)
        return blobs

    def erase(self, blobs: Sequence[int]) -> None:
        chosen, listed = "id IN (SELECT value FROM json_each(?))", str(list(blobs))
        # What filled pages of its own is used again. The rest shared a page with other rows.
        ((wasted,),) = self._connection.run(
            "SELECT total(length(content) % (SELECT page_size FROM pragma_page_size)) "
            f"FROM heap WHERE {chosen}",
            listed,
        )
        self.wasted += int(wasted)
        emptied = "(kind, owner, checksum, content) = (NULL, NULL, NULL, NULL)"
        self._connection.run(f"UPDATE heap SET {emptied} WHERE {chosen}", listed)
