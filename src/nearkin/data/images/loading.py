"""Decoding ahead of the model, with a cache.

Workers are threads: Pillow releases the GIL, they all share one cache, and none outlives a crash.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import Pixels, Size
from nearkin.distributed.cores import own_cores
from nearkin.errors import InputError


def default_workers() -> int:
    """Decoding threads. PyTorch's own count is no guide, as torchrun sets it to 1."""
    return min(8, own_cores())


class ImageCache:
    """Images of one size by index. As many as fit the budget are decoded only once.

    `skip` is told the index and the reason of an unreadable image. Without it, that is an error.
    """

    def __init__(
        self,
        decode: Callable[[int], Pixels],
        count: int,
        size: Size,
        budget_bytes: float = 0,
        skip: Callable[[int, str], None] | None = None,
    ) -> None:
        self._decode, self._shape, self._skip = decode, (*size, 3), skip
        # Shuffled epochs would defeat an eviction policy, so the first images simply stay.
        capacity = min(count, int(budget_bytes // np.prod(self._shape)))
        self._pixels = np.empty((capacity, *self._shape), np.uint8)
        self._filled = np.zeros(capacity, bool)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> tuple[Pixels, NDArray[np.bool_]]:
        """(len(indices), height, width, 3), and which of them were readable. The rest are black."""
        batch = np.empty((len(indices), *self._shape), np.uint8)
        readable = np.ones(len(indices), bool)
        for place, index in enumerate(indices):
            try:
                batch[place] = self._read_one(index)
            except Unreadable as error:
                if self._skip is None:
                    raise
                self._skip(index, error.reason)
                batch[place], readable[place] = 0, False
        return batch, readable

    def read_or_replace(self, indices: Sequence[int]) -> tuple[list[int], Pixels]:
        """A whole batch, in which the next readable image stands in for one that is not."""
        chosen, (batch, readable) = np.array(indices, np.int64), self.read(indices)
        for _ in range(self._count):
            if readable.all():
                return chosen.tolist(), batch
            bad = ~readable
            chosen[bad] = (chosen[bad] + 1) % self._count
            batch[bad], readable[bad] = self.read(chosen[bad].tolist())
        raise InputError("None of the training images can be read any more. Restore them.")

    def _read_one(self, index: int) -> Pixels:
        if index >= len(self._filled):
            return self._decode(index)
        if not self._filled[index]:
            self._pixels[index] = self._decode(index)
            self._filled[index] = True
        pixels: Pixels = self._pixels[index]
        return pixels


def to_device(pixels: Pixels, device: torch.device) -> Tensor:
    """Called in a loader thread, it copies from pinned memory while the GPU goes on computing."""
    if device.type != "cuda":
        return torch.from_numpy(pixels)
    with torch.cuda.device(device), torch.cuda.stream(stream := _copying_stream(device)):
        moved = torch.from_numpy(pixels).pin_memory().to(device, non_blocking=True)
    stream.synchronize()
    moved.record_stream(torch.cuda.default_stream(device))
    return moved


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
