"""Reading batches of images: from memory, from the disk cache, or by decoding them."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nearkin.data.images.bulk import BulkDecoder, Decoding
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import Pixels, Size
from nearkin.distributed.cores import own_cores
from nearkin.errors import InputError, require
from nearkin.files import PathLike, as_path, make_folder

if TYPE_CHECKING:
    from nearkin.data.catalog import Catalog

_MOST_WORKERS = 16
_SUBPROCESSES_FROM_IMAGES = 4096  # for fewer, starting them costs more than it saves

_workers: ContextVar[int | None] = ContextVar("workers", default=None)
_cache_folder: ContextVar[Path | None] = ContextVar("cache_folder", default=None)


@contextmanager
def loading_with(workers: int | None, cache_dir: PathLike | None = None) -> Iterator[None]:
    """Apply `--workers` and `--cache-dir` to all the images that the block reads."""
    is_count = workers is None or (isinstance(workers, int) and workers >= 0)
    require(is_count, f"--workers must be a whole number from 0; got {workers!r}.")
    folder = None if cache_dir is None else as_path("cache_dir", cache_dir).expanduser().absolute()
    if folder is not None:
        make_folder(folder)
    tokens = _workers.set(workers), _cache_folder.set(folder)
    try:
        yield
    finally:
        _workers.reset(tokens[0])
        _cache_folder.reset(tokens[1])


def default_workers() -> int:
    """How many batches are read at once. PyTorch's thread count is no guide: torchrun sets 1."""
    workers = _workers.get()
    return min(_MOST_WORKERS, own_cores()) if workers is None else workers


class ImageCache:
    """Images of one size by index. As many as fit the budget are decoded only once.

    `skip` is told the index and the reason of an unreadable image. Without it, that is an error.
    `decode` takes the images that `bulk` leaves.
    """

    def __init__(
        self,
        decode: Callable[[int], Pixels],
        count: int,
        size: Size,
        budget_bytes: float = 0,
        skip: Callable[[int, str], None] | None = None,
        bulk: BulkDecoder | None = None,
    ) -> None:
        self._decode = decode
        self._bulk = bulk
        self._shape = (*size, 3)
        self._skip = skip
        # Shuffled epochs would defeat an eviction policy, so the first images simply stay.
        capacity = min(count, int(budget_bytes // np.prod(self._shape)))
        self._pixels = np.empty((capacity, *self._shape), np.uint8)
        self._filled = np.zeros(capacity, bool)
        self._count = count

    @staticmethod
    def of(catalog: "Catalog", size: Size, rule: str | None, budget_bytes: float) -> "ImageCache":
        """A `rule` of None is training's quicker decoding."""
        decoding = Decoding(size, rule, _cache_file(catalog, size, rule))
        uses_subprocesses = len(catalog) >= _SUBPROCESSES_FROM_IMAGES and default_workers() > 0
        bulk = None
        if uses_subprocesses or decoding.cache_file:
            bulk = BulkDecoder(catalog, decoding, uses_subprocesses)

        def decode(index: int) -> Pixels:
            return decoding(catalog.image(index))

        return ImageCache(decode, len(catalog), size, budget_bytes, catalog.skip, bulk)

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> tuple[Pixels, NDArray[np.bool_]]:
        """(len(indices), height, width, 3), and which of them were readable. The rest are black."""
        batch, done = self._read_in_bulk(indices)
        readable = np.ones(len(indices), bool)
        for place, index in enumerate(indices):
            if self._has(index):
                batch[place] = self._pixels[index]
                continue
            try:
                if place not in done:
                    batch[place] = self._decode(index)
                self._keep(index, batch[place])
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

    def _read_in_bulk(self, indices: Sequence[int]) -> tuple[Pixels, set[int]]:
        wanted = {place: index for place, index in enumerate(indices) if not self._has(index)}
        if self._bulk is None or not wanted:
            return np.empty((len(indices), *self._shape), np.uint8), set()
        batch, done = self._bulk(wanted, len(indices))
        return batch, set(done)

    def _has(self, index: int) -> bool:
        return index < len(self._filled) and bool(self._filled[index])

    def _keep(self, index: int, pixels: Pixels) -> None:
        if index < len(self._filled):
            self._pixels[index] = pixels
            self._filled[index] = True


def _cache_file(catalog: "Catalog", size: Size, rule: str | None) -> Path | None:
    """One for each data set and size, whichever of its images a run holds out."""
    if (folder := _cache_folder.get()) is None:
        return None
    root = zlib.crc32(ascii(catalog.root and catalog.root.resolve()).encode())
    return folder / f"{root:08x}-{len(catalog.source)}-{size[0]}x{size[1]}-{rule or 'quick'}.pixels"
