"""Bytes that were costly to get, kept in a temporary file that ends with the process."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from typing import IO

MOST_BYTES = 10 * 10**9
_SHARE_OF_FREE_SPACE = 0.25


class Spool:
    """Shuffled epochs would defeat an eviction policy, so what comes first stays."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()
        free = shutil.disk_usage(tempfile.gettempdir()).free
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self._room = min(MOST_BYTES, _SHARE_OF_FREE_SPACE * free) / processes

    def has_room(self, size: int) -> bool:
        return size <= self._room

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def get(self, key: Hashable, start: int = 0, most: int = MOST_BYTES) -> bytes | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            offset, size = self._places[key]
            self._file.seek(offset + start)
            return self._file.read(min(most, size - start))

    def put(self, key: Hashable, content: bytes) -> bool:
        """Whether the content is now kept."""
        with self._lock:
            if key not in self._places and self.has_room(len(content)):
                try:
                    self._places[key] = self._append(content)
                except OSError:  # the disk is full, and reading goes on without it
                    self._room = 0
            return key in self._places

    def _append(self, content: bytes) -> tuple[int, int]:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset = self._file.seek(0, os.SEEK_END)
        if self._file.write(content) != len(content):
            raise OSError("the write was cut short")
        self._room -= len(content)
        return offset, len(content)
