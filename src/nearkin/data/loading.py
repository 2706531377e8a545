"""Decoding ahead of the model, with a cache.

Workers are threads: Pillow releases the GIL, they all share one cache, and none outlives a crash.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from nearkin.data.images import Pixels, Size

Item = TypeVar("Item")
Result = TypeVar("Result")


class ImageCache:
    """Images of one size by index. As many as fit the budget are decoded only once."""

    def __init__(
        self, decode: Callable[[int], Pixels], count: int, size: Size, budget_bytes: float = 0
    ) -> None:
        self._decode, self._shape = decode, (*size, 3)
        # Shuffled epochs would defeat an eviction policy, so the first images simply stay.
        capacity = min(count, int(budget_bytes // np.prod(self._shape)))
        self._pixels = np.empty((capacity, *self._shape), np.uint8)
        self._filled = np.zeros(capacity, bool)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> Pixels:
        """(len(indices), height, width, 3)."""
        batch = np.empty((len(indices), *self._shape), np.uint8)
        for place, index in enumerate(indices):
            batch[place] = self._read_one(index)
        return batch

    def _read_one(self, index: int) -> Pixels:
        if index >= len(self._filled):
            return self._decode(index)
        if not self._filled[index]:
            self._pixels[index] = self._decode(index)
            self._filled[index] = True
        pixels: Pixels = self._pixels[index]
        return pixels


def prefetched(
    load: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`map(load, items)`, with `workers` threads running ahead."""
    if workers == 0:
        yield from map(load, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="loader")
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
