"""One file of the index: the codes of a range of ids, as they stood after one change.

It holds a header, the pages of the cells' centres, the pages of the rows cell by cell, and each
id's row. Everything is checked whenever it is read. Only erasing ever changes the file.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.clustering.inverted import Integers, visits
from nearkin.forks import SharedFile
from nearkin.galleries.local.index import codes
from nearkin.galleries.local.index.codes import ERASED, PAGE_ROWS, Pages, count_pages
from nearkin.galleries.local.index.source import Version

_MAGIC = b"nearkin cells 1\n"  # a file of another version is built again, as a damaged one is
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sII")  # then the header's length and checksum
_BLOCK_BYTES = 1 << 21  # read at a time. A memory map would crash on a file that is cut short


class Header(NamedTuple):
    """The segment has the ids from `start` up to `stop`. Its rows count them from `start`.

    Attributes:
        key: an odd random number, which seals the pages.
        spread: the rows' typical distance from their mean.
        starts: cell `c` has the rows from `starts[c]` to `starts[c + 1]`.
        probes: how many cells a query opens, if its neighbours are as near as `usual_cosine`.
    """

    version: Version
    start: int
    stop: int
    key: int
    mean: list[float]
    spread: float
    starts: list[int]
    probes: int
    usual_cosine: float
    rows_checksum: int = 0


class Damaged(Exception):
    """A segment is not as it was written."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def write_segment(
    file: IO[bytes], header: Header, blocks: Iterable[Pages], row_of_id: NDArray[np.int32]
) -> None:
    """`blocks` are the centres' pages and then the rows'. An absent id has row −1."""
    text = json.dumps(header._replace(rows_checksum=zlib.crc32(row_of_id.data))).encode()
    file.write(_PREFIX.pack(_MAGIC, len(text), zlib.crc32(text)) + text)
    written = 0
    for pages in blocks:
        file.write(codes.seal(pages, range(written, written + len(pages)), header.key).tobytes())
        written += len(pages)
    file.write(row_of_id.data)
    file.flush()


class Segment:
    """Open for searching. Without a `path`, it is this process's own temporary file."""

    def __init__(self, name: str, file: SharedFile, path: Path | None = None) -> None:
        self.name = name
        self._file = file
        self._path = path
        self.header, self._pages_at = self._read_header()
        self.mean = np.array(self.header.mean, np.float32)
        self.starts = np.array(self.header.starts)
        self.sizes = np.diff(self.starts)
        self.rows, self.cells = self.header.starts[-1], len(self.sizes)
        self._page_type = codes.page_type(len(self.mean))
        self._first_page = count_pages(self.cells)  # of the rows
        self._erased = np.empty(0, np.int64)
        self.centers = self._read(range(self._first_page))
        self._erased_cells = np.flatnonzero(self.centers["shift"] == ERASED)
        self.centers["shift"][self.centers["shift"] == ERASED] = -np.inf

    def blocks(self, pages: Sequence[int] | None = None) -> Iterator[Pages]:
        """Some rising pages of the rows, or all."""
        if pages is None:
            pages = range(count_pages(self.rows))
        step = max(1, _BLOCK_BYTES // self._page_type.itemsize)
        for start in range(0, len(pages), step):
            yield self._read([self._first_page + page for page in pages[start : start + step]])

    def pages_of(self, cells: Iterable[int]) -> list[int]:
        """The pages that hold some cells, rising."""
        starts, pages = self.header.starts, set[int]()
        for cell in cells:
            pages.update(range(starts[cell] // PAGE_ROWS, count_pages(starts[cell + 1])))
        return sorted(pages)

    def rows_of(self, ids: Integers) -> Integers:
        """The rows of those of some ids that it has. The ids count from the segment's start."""
        rows = self._row_of_id[ids].astype(np.int64)
        return rows[rows >= 0]

    def needs_removed(self, removed: Integers) -> bool:
        """Whether a cell is erased that these removals do not empty, as after a restore."""
        erased = self._erased_cells
        return bool(len(erased)) and not np.isin(erased, self._emptied_cells(removed)).all()

    def erase(self, removed: Integers) -> None:
        """Given all that was ever removed. A cell's centre goes with its last row."""
        if not len(new := np.setdiff1d(removed, self._erased)):
            return
        rows = self.rows_of(new) + self._first_page * PAGE_ROWS
        rows = np.concatenate([self._emptied_cells(removed), rows])
        file = self._file if self._path is None else SharedFile.open(self._path, "r+b")
        for number, places in visits(rows[:, None] // PAGE_ROWS):
            numbers, slots = [number], rows[places] % PAGE_ROWS
            page = self._read(numbers)
            if (page["shift"][:, slots] != ERASED).any():
                codes.erase(page, slots)
                sealed = codes.seal(page, numbers, self.header.key)
                file.write(self._offset_of(number), sealed.tobytes())
        file.sync()
        self._erased = removed

    def verify(self) -> None:
        """Read all of it."""
        for _ in self.blocks():
            pass
        self.rows_of(np.empty(0, np.int64))

    def _emptied_cells(self, removed: Integers) -> Integers:
        cells = np.searchsorted(self.starts, self.rows_of(removed), side="right") - 1
        return np.flatnonzero(np.bincount(cells, minlength=self.cells) == self.sizes)

    @cached_property
    def _row_of_id(self) -> NDArray[np.int32]:
        rows = np.empty(self.header.stop - self.header.start, np.int32)
        is_whole = self._fill(self._offset_of(self._first_page + count_pages(self.rows)), rows.data)
        if not is_whole or zlib.crc32(rows.data) != self.header.rows_checksum:
            raise Damaged(self.name)
        return rows

    def _read_header(self) -> tuple[Header, int]:
        """With where it ends."""
        prefix = self._file.read(0, _PREFIX.size).ljust(_PREFIX.size, b"\0")
        magic, length, checksum = _PREFIX.unpack(prefix)
        text = self._file.read(_PREFIX.size, length) if magic == _MAGIC else b""
        if not text or zlib.crc32(text) != checksum:
            raise Damaged(self.name)
        version, *others = json.loads(text)
        return Header(Version(*version), *others), _PREFIX.size + length

    def _read(self, numbers: Sequence[int]) -> Pages:
        """Rising pages, counted from the first centre's. Neighbours are read at once."""
        pages = np.empty(len(numbers), self._page_type)
        buffer, size = pages.view(np.uint8).data, pages.itemsize
        breaks = [at for at in range(1, len(numbers)) if numbers[at] != numbers[at - 1] + 1]
        for _ in ("once", "again, as another process may have been erasing a row"):
            is_whole = all(
                self._fill(self._offset_of(numbers[first]), buffer[first * size : end * size])
                for first, end in pairwise([0, *breaks, len(numbers)])
            )
            if is_whole and codes.are_sealed(pages, numbers, self.header.key):
                return pages
        raise Damaged(self.name)

    def _fill(self, offset: int, buffer: memoryview) -> bool:
        try:
            return self._file.read_into(offset, buffer) == buffer.nbytes
        except OSError:  # a bad sector, or a network file that was deleted
            return False

    def _offset_of(self, page: int) -> int:
        return self._pages_at + page * self._page_type.itemsize
