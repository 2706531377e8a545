"""Reading at random in archives and tables, wherever they are."""

import io
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import IO, Any

from nearkin.data.storage.locations import Location, open_file
from nearkin.data.storage.open_files import OpenFiles, Stretch
from nearkin.data.storage.spool import Spool
from nearkin.data.storage.urls import Url
from nearkin.progress import log

_BLOCK_BYTES = 1 << 22


class LargeFiles:
    """A request costs more than decoding an image, so remote files come in blocks that are kept."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._sizes: dict[Url, int] = {}
        self._places: dict[Url, Location] = {}
        self._local = OpenFiles()

    def __reduce__(self) -> tuple[Any, ...]:
        return LargeFiles, ()  # a copy starts empty

    def open(self, location: Location) -> IO[bytes]:
        location = self._seekable(location)
        if not isinstance(location, Url):
            return open_file(location)
        return io.BufferedReader(_RemoteFile(location, self._sizes[location], self._spool))

    def read(self, location: Location, offset: int, size: int) -> bytes:
        """One stretch. Once the spool is full, only that stretch is fetched."""
        location = self._seekable(location)
        if not isinstance(location, Url):
            return self._local.read(Stretch(str(location), 0, offset, size))
        numbers = range(offset // _BLOCK_BYTES, (offset + size - 1) // _BLOCK_BYTES + 1)
        is_kept = all((location, number) in self._spool for number in numbers)
        if not is_kept and not self._spool.has_room(_BLOCK_BYTES):
            return location.read(offset, offset + size)
        with self.open(location) as file:
            file.seek(offset)
            return file.read(size)

    def _seekable(self, location: Location) -> Location:
        """The file itself, or a copy if its server cannot send a stretch of it."""
        if not isinstance(location, Url):
            return location
        if location not in self._places:
            size = self._sizes[location] = location.size()
            is_whole = location.is_web and not size
            if is_whole or (size > _BLOCK_BYTES and not location.serves_stretches()):
                self._places[location] = _copy_of(location, location.version() or object())
        return self._places.setdefault(location, location)


@cache
def _copy_of(url: Url, version: object) -> Path:
    log.info(f"The server sends {url} only whole, so it is copied to a temporary file.")
    path = Path(tempfile.mkdtemp(dir=_copies().name), "copy")
    url.copy_to(path)
    return path


@cache
def _copies() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="nearkin-")


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: Url, size: int, spool: Spool) -> None:
        self._url = url
        self._size = size
        self._spool = spool
        self._position = 0
        self._latest = (-1, b"")  # a block's number and content

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, _BLOCK_BYTES)
        content = self._spool.get((self._url, number), start, len(buffer))
        if content is None:
            content = self._fetch(number)[start : start + len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _fetch(self, number: int) -> bytes:
        if self._latest[0] != number:
            start = number * _BLOCK_BYTES
            self._latest = number, self._url.read(start, min(start + _BLOCK_BYTES, self._size))
            self._spool.put((self._url, number), self._latest[1])
        return self._latest[1]
