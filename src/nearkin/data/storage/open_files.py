"""Reading stretches of local files, without opening a file for each."""

from functools import lru_cache
from typing import NamedTuple

from nearkin.forks import SharedFile

_MOST_OPEN_FILES = 64


class Stretch(NamedTuple):
    """Some bytes of a local file. `version` changes when the file does."""

    path: str
    version: int
    offset: int
    size: int


class OpenFiles:
    """Threads and forked processes may share it."""

    def __init__(self) -> None:
        self._file = lru_cache(_MOST_OPEN_FILES)(lambda path, version: SharedFile.open(path))

    def read(self, stretch: Stretch) -> bytes:
        return self._file(stretch.path, stretch.version).read(stretch.offset, stretch.size)
