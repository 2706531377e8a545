"""Decoding whole batches, in subprocesses and through the disk cache. It needs no PyTorch.

Any image that fails here is left to the caller, whose own attempt retries and names the cause.
"""

import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from nearkin.data.boxes import Box, box_at
from nearkin.data.images.disk_cache import DiskCache
from nearkin.data.images.in_memory import ListSource
from nearkin.data.images.resizing import Pixels, Size, load_pixels, load_pixels_quickly
from nearkin.data.images.shared_buffers import CAN_SHARE_MEMORY, SharedBuffers
from nearkin.data.images.sources import Address, StoredImage, address_of
from nearkin.data.storage.open_files import OpenFiles, Stretch
from nearkin.distributed.subprocesses import in_subprocess
from nearkin.errors import InputError

if TYPE_CHECKING:
    from nearkin.data.catalog import Catalog

_IMAGES_PER_CALL = 64  # some sources send whole files

_archives = OpenFiles()


class Decoding(NamedTuple):
    """A `rule` of None is training's quicker decoding."""

    size: Size
    rule: str | None
    cache_file: Path | None = None

    def __call__(self, image: StoredImage) -> Pixels:
        if self.rule is None:
            return load_pixels_quickly(image, self.size)
        return load_pixels(image, self.size, self.rule)


class _Job(NamedTuple):
    place: int  # in the batch
    position: int  # in the source
    content: Address | bytes
    box: Box | None


class BulkDecoder:
    """Threads may share it."""

    def __init__(self, catalog: "Catalog", decoding: Decoding, uses_subprocesses: bool) -> None:
        self._catalog = catalog
        self._decoding = decoding
        self._uses_subprocesses = uses_subprocesses and CAN_SHARE_MEMORY
        self._has_files = not isinstance(catalog.source, ListSource)
        self._shared = SharedBuffers()

    def __call__(self, wanted: Mapping[int, int], length: int) -> tuple[Pixels, list[int]]:
        """A batch with the catalog's image `wanted[place]` at each place, and the places done."""
        shape = (length, *self._decoding.size, 3)
        done: list[int] = []
        if not (self._uses_subprocesses and self._has_files):
            batch = np.empty(shape, np.uint8)
            for jobs in self._jobs(wanted):
                for place, pixels in _decode(jobs, self._decoding):
                    batch[place] = pixels
                    done.append(place)
            return batch, done
        with self._shared.lend(math.prod(shape)) as (path, pixels):
            for jobs in self._jobs(wanted):
                done += in_subprocess(_decode_into, path, jobs, self._decoding)
        return pixels.reshape(shape), done

    def _jobs(self, wanted: Mapping[int, int]) -> Iterator[list[_Job]]:
        catalog = self._catalog
        jobs = []
        for place, index in wanted.items():
            position = int(catalog.positions[index])
            if self._has_files and (content := self._content_of(position)):
                jobs.append(_Job(place, position, content, box_at(catalog.boxes, index)))
            if len(jobs) == _IMAGES_PER_CALL:
                yield jobs
                jobs = []
        if jobs:
            yield jobs

    def _content_of(self, position: int) -> Address | bytes | None:
        if address := address_of(self._catalog.source, position):
            return address
        try:
            content = self._catalog.source.open(position)
            if isinstance(content, Image.Image):  # the source decodes its images itself
                self._has_files = False
                return None
            with content:
                return content.read()
        except Exception:  # sources run users' code
            return None


def _decode_into(memory: Path, jobs: Sequence[_Job], decoding: Decoding) -> list[int]:
    done = []
    with memory.open("r+b", buffering=0) as batch:
        for place, pixels in _decode(jobs, decoding):
            os.pwrite(batch.fileno(), pixels.data, place * pixels.nbytes)
            done.append(place)
    return done


def _decode(jobs: Sequence[_Job], decoding: Decoding) -> Iterator[tuple[int, Pixels]]:
    file = decoding.cache_file
    with nullcontext() if file is None else DiskCache(file, decoding.size) as cache:
        for job in jobs:
            try:
                yield job.place, _through(cache, job, decoding)
            except (InputError, OSError):
                continue


def _through(cache: DiskCache | None, job: _Job, decoding: Decoding) -> Pixels:
    if cache is None:
        return decoding(_image_of(job))
    origin = _version_of(job.content), job.box
    if (pixels := cache.get(job.position, origin)) is None:
        pixels = decoding(_image_of(job))
        cache.put(job.position, origin, pixels)
    return pixels


def _image_of(job: _Job) -> StoredImage:
    content = _archives.read(job.content) if isinstance(job.content, Stretch) else job.content
    return StoredImage(ListSource([content], "images"), 0, "", job.box)


def _version_of(content: Address | bytes) -> object:
    if isinstance(content, str):
        status = Path(content).stat()
        return content, status.st_size, status.st_mtime_ns
    return content if isinstance(content, Stretch) else (len(content), zlib.crc32(content))
