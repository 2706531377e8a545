"""Bytes that were costly to get, kept in a temporary file that ends with the process."""

import os
import shutil
import tempfile
from collections.abc import Hashable
from typing import NamedTuple

from nearkin.forks import SharedFile, ThreadLock

MOST_BYTES = 10 * 10**9
_SHARE_OF_FREE_SPACE = 0.25


class _Place(NamedTuple):
    file: SharedFile
    offset: int
    size: int


class Spool:
    """Shuffled epochs would defeat an eviction policy, so what comes first stays."""

    def __init__(self) -> None:
        self._ends: dict[int, tuple[SharedFile, int]] = {}  # by process
        self._places: dict[Hashable, _Place] = {}
        self._lock = ThreadLock()
        free = shutil.disk_usage(tempfile.gettempdir()).free
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self._room = min(MOST_BYTES, _SHARE_OF_FREE_SPACE * free) / processes

    def has_room(self, size: int) -> bool:
        return size <= self._room

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def get(self, key: Hashable, start: int = 0, most: int = MOST_BYTES) -> bytes | None:
        if key not in self._places:
            return None
        file, offset, size = self._places[key]
        return file.read(offset + start, min(most, size - start))

    def put(self, key: Hashable, content: bytes) -> bool:
        """Whether the content is now kept."""
        with self._lock:
            if key not in self._places and self.has_room(len(content)):
                try:
                    self._places[key] = self._append(content)
                except OSError:  # the disk is full, and reading goes on without it
                    self._room = 0
            return key in self._places

    def _append(self, content: bytes) -> _Place:
        """A forked process still reads what its parent kept, but adds to a file of its own."""
        process = os.getpid()
        if process not in self._ends:
            self._ends[process] = SharedFile(tempfile.TemporaryFile(buffering=0)), 0  # noqa: SIM115
        file, offset = self._ends[process]
        file.write(offset, content)
        self._ends[process] = file, offset + len(content)
        self._room -= len(content)
        return _Place(file, offset, len(content))
