"""A file and a lock that threads share, and that still work in a forked process.

A fork shares each open file's offset with its parent, and copies each lock as it is: held for
ever, if another thread had it at that moment.
"""

import io
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import IO, Self

from nearkin.files import sync_descriptor


class ThreadLock:
    """Each process has its own."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()


class SharedFile:
    """Every read and write names its offset. The file closes when its last user is done."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        weakref.finalize(self, file.close)
        if sys.platform == "win32":  # which has no such calls, and no fork
            self._file, self._seeking = io.FileIO(file.fileno(), "r+", False), threading.Lock()

    @classmethod
    def open(cls, path: Path | str, mode: str = "rb") -> Self:
        return cls(io.FileIO(path, mode))

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes only at the end of the file."""
        if sys.platform == "win32":
            with self._seeking:
                self._file.seek(offset)
                return self._file.read(size)
        return os.pread(self._descriptor, size, offset)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Returns how many bytes there were."""
        if sys.platform == "win32":
            with self._seeking:
                self._file.seek(offset)
                return self._file.readinto(buffer)
        return os.preadv(self._descriptor, [buffer], offset)

    def write(self, offset: int, content: bytes) -> None:
        if sys.platform == "win32":
            with self._seeking:
                self._file.seek(offset)
                written = self._file.write(content)
        else:
            written = os.pwrite(self._descriptor, content, offset)
        if written != len(content):
            raise OSError("the write was cut short")

    def sync(self) -> None:
        sync_descriptor(self._descriptor)
