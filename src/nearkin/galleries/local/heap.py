"""The one table that holds users' bytes: vectors, pictures, records, labels and models.

When SQLite moves a row between pages it can leave a copy behind, even with `secure_delete`. Rows
move when others are inserted among them, deleted, or grown. Here rows are only appended, and are
erased by emptying them, so none ever moves. The other tables hold numbers, which point here.
"""

import zlib
from collections.abc import Sequence

from nearkin.galleries.local.connection import Connection

NO_BLOB = 0

Bytes = bytes | memoryview


def checksum(owner: int, content: Bytes) -> int:
    """It covers the number of whatever owns the content, so a wrong pointer fails it too."""
    return zlib.crc32(content, owner & 0xFFFFFFFF)


def is_intact(owner: int, stored_checksum: object, content: object) -> bool:
    return isinstance(content, bytes) and checksum(owner, content) == stored_checksum


class Heap:
    """Attributes:
    wasted: the bytes that erasing has left unusable, until the database is packed again.
    """

    def __init__(self, connection: Connection) -> None:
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

    def put(self, owners: Sequence[int], contents: Sequence[Bytes | None]) -> list[int]:
        """Returns their numbers, with `NO_BLOB` for None."""
        ((last,),) = self._connection.run("SELECT coalesce(max(id), 0) FROM heap")
        blobs, rows = [], []
        for owner, content in zip(owners, contents, strict=True):
            if content is None:
                blobs.append(NO_BLOB)
            else:
                blobs.append(last := last + 1)
                rows.append((last, checksum(owner, content), content))
        self._connection.run_for_each("INSERT INTO heap VALUES (?, ?, ?)", rows)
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
        self._connection.run(f"UPDATE heap SET checksum = 0, content = NULL WHERE {chosen}", listed)
