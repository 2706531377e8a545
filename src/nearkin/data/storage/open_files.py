"""Reading stretches of local files, without opening a file for each."""

import threading
import weakref
from functools import lru_cache
from typing import NamedTuple

_MOST_OPEN_FILES = 64


class Stretch(NamedTuple):
    """Some bytes of a local file. `version` changes when the file does."""

    path: str
    version: int
    offset: int
    size: int


class OpenFiles:
    """Threads may share it."""

    def __init__(self) -> None:
        self._file = lru_cache(_MOST_OPEN_FILES)(_OpenFile)

    def read(self, stretch: Stretch) -> bytes:
        return self._file(stretch.path, stretch.version).read(stretch.offset, stretch.size)


class _OpenFile:
    """It closes when its last reader is done."""

    def __init__(self, path: str, version: int) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
        self._seeking = threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, offset: int, size: int) -> bytes:
        with self._seeking:
            self._file.seek(offset)
            return self._file.read(size)
