"""Memory that subprocesses write batches into. Freeing it would cost more than all else here."""

import mmap
import os
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CAN_SHARE_MEMORY = hasattr(os, "memfd_create")  # which, unlike /dev/shm, containers do not limit

_MOST_SPARE = 4


class _Buffer:
    def __init__(self, size: int) -> None:
        descriptor = os.memfd_create("batch")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size)
        self.memory = mmap.mmap(descriptor, size)
        self.path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")


class SharedBuffers:
    """A buffer is lent again once no array or tensor views it. Threads may share this."""

    def __init__(self) -> None:
        self._spare: deque[_Buffer] = deque(maxlen=_MOST_SPARE)

    @contextmanager
    def lend(self, size: int) -> Iterator[tuple[Path, NDArray[np.uint8]]]:
        """A path that other processes may write to during the block, and its bytes."""
        buffer = self._take(size)
        content = np.frombuffer(buffer.memory, np.uint8, size)
        yield buffer.path, content
        # Not reached after an error, when a subprocess may still be writing.
        weakref.finalize(content, self._spare.append, buffer)

    def _take(self, size: int) -> _Buffer:
        with suppress(IndexError):
            if len((spare := self._spare.pop()).memory) >= size:
                return spare
        return _Buffer(size)
