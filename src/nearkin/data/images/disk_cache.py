"""A file of decoded images that any number of processes share, without locks.

Each image has a slot of fixed size. The slot's checksum covers its pixels and their origin, so an
empty, half-written or outdated slot simply misses.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from nearkin.data.images.resizing import Pixels, Size

_WORD = 8
_LEFT_FREE_BYTES = 5e9


class DiskCache:
    """Open for one batch, within a `with` block."""

    def __init__(self, path: Path, size: Size) -> None:
        self._shape = (*size, 3)
        self._length = 3 * size[0] * size[1]
        self._slot = np.zeros(-(-self._length // _WORD) + 1, np.uint64)  # the checksum comes last
        if not path.exists():
            path.touch()
        self._file = path.open("r+b", buffering=0)
        self._has_room = shutil.disk_usage(path.parent).free > _LEFT_FREE_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def get(self, position: int, origin: object) -> Pixels | None:
        """The pixels are valid until the next call."""
        self._file.seek(position * self._slot.nbytes)
        is_whole = self._file.readinto(self._slot.data) == self._slot.nbytes
        return self._pixels if is_whole and self._slot[-1] == self._checksum(origin) else None

    def put(self, position: int, origin: object, pixels: Pixels) -> None:
        if not self._has_room:
            return
        self._pixels[...] = pixels
        self._slot[-1] = self._checksum(origin)
        with suppress(OSError):  # a full disk only costs time
            self._file.seek(position * self._slot.nbytes)
            self._file.write(self._slot.data)

    @property
    def _pixels(self) -> Pixels:
        return self._slot.view(np.uint8)[: self._length].reshape(self._shape)

    def _checksum(self, origin: object) -> int:
        total = int(self._slot[:-1].sum())  # it wraps around, and is far quicker than a hash
        digest = hashlib.blake2b(repr((origin, total)).encode(), digest_size=_WORD).digest()
        return int.from_bytes(digest)
