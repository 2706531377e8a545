"""The file of an image that is being enrolled, and finding that file again."""

import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
from PIL import Image

from nearkin.data.boxes import Box, box_text, parse_box
from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.decoding import Unreadable, open_image, unreadable
from nearkin.data.images.in_memory import ListSource
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.images.viewing import as_viewed
from nearkin.data.readers.stored import with_stored_source
from nearkin.data.storage.retries import retried
from nearkin.galleries.rows import Integers, numbers_of
from nearkin.galleries.snapshot import Snapshot

# From columns and ids to each id's cells.
Fetch = Callable[[Sequence[str], Sequence[int]], Mapping[int, Mapping[str, bytes]]]

_ROWS_PER_FETCH = 64
_FETCHES_KEPT = 10  # one for each loading thread, and to spare


@retried
def file_of(stored: StoredImage) -> bytes:
    """The whole file. An image that is decoded already becomes a PNG."""
    with open_image(stored._replace(box=None)) as image:
        content = stored.open()
        if isinstance(content, Image.Image):
            as_viewed(image).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            return buffer.getvalue()
        with content as file:
            return file.read()


def digest_of(file: bytes, box: Box | None) -> str:
    return hashlib.blake2b(box_text(box).encode() + file, digest_size=16).hexdigest()


def in_memory(file: bytes, name: str, box: Box | None = None) -> StoredImage:
    return StoredImage(ListSource([file], name), 0, name, box)


class Originals:
    """The images of some records, by their place. As a source, it makes do with thumbnails.

    Args:
        moved_to: a folder to look in, after the one that an image was enrolled from.
    """

    def __init__(self, records: pa.Table, fetch: Fetch, moved_to: str | None = None) -> None:
        self._records = records
        self._ids = numbers_of(records, "id")
        self._fetch = fetch
        self._moved_to = moved_to
        self._files_at = cache(self._find_files)
        self._block = lru_cache(_FETCHES_KEPT)(self._fetch_block)

    def __len__(self) -> int:
        return len(self._records)

    def exact(self, place: int) -> StoredImage:
        """The very image that was enrolled, or `Unreadable`."""
        path, root, box_cell, digest = self._cells(place, "path", "root", "box", "digest")
        box = parse_box(box_cell)
        if not root:
            if (file := self._kept(place, "original")) is None:
                raise unreadable(path, "it was enrolled as a vector alone")
            return in_memory(file, path, box)
        failures = []
        for folder in filter(None, (root, self._moved_to)):
            places, files = self._files_at(root, folder)
            try:
                file = file_of(files.image(int(np.searchsorted(places, place))))
            except Unreadable as error:
                failures.append(error)
                continue
            if digest_of(file, box) == digest or self._kept(place, "thumbnail") is None:
                return in_memory(file, path, box)  # without a thumbnail, its file was never seen
            failures.append(unreadable(path, "its file has changed since it was enrolled"))
        raise failures[-1]

    def exact_or_thumbnail(self, place: int) -> StoredImage:
        try:
            return self.exact(place)
        except Unreadable:
            if (thumbnail := self._kept(place, "thumbnail")) is None:
                raise
            return in_memory(thumbnail, self._cells(place, "path")[0])

    def open(self, index: int) -> Content:
        """Cropped to its box. An image that is gone altogether is blank."""
        try:
            with open_image(self.exact_or_thumbnail(index)) as image:
                return as_viewed(image).copy()
        except Unreadable:
            return Image.new("RGB", (32, 32), "grey")

    def size(self, index: int) -> int:
        return 0

    def _cells(self, place: int, *columns: str) -> list[str]:
        return [self._records[name][place].as_py() for name in columns]

    def _kept(self, place: int, column: str) -> bytes | None:
        return self._block(place // _ROWS_PER_FETCH).get(self._ids[place], {}).get(column)

    def _fetch_block(self, number: int) -> Mapping[int, Mapping[str, bytes]]:
        ids = self._ids[number * _ROWS_PER_FETCH :][:_ROWS_PER_FETCH]
        return self._fetch(("thumbnail", "original"), ids.tolist())

    def _find_files(self, root: str, folder: str) -> tuple[Integers, Catalog]:
        """The places of the records that were enrolled from a root, and their files in a folder."""
        places = np.flatnonzero(self._records["root"].to_numpy() == root)
        paths, splits = (self._records[name].take(places).to_pylist() for name in ("path", "split"))
        records = (Record(path, split=split) for path, split in zip(paths, splits, strict=True))
        return places, with_stored_source(Catalog.of_source(self, records), folder)


def catalog_of(snapshot: Snapshot, rows: Integers) -> Catalog:
    """Some enrolled images, as the rest of nearkin takes images."""
    table = snapshot.index.records.take(rows)
    records = map(Record, *(table[name].to_pylist() for name in Record._fields))
    source = Originals(table, snapshot.stored)
    roots = table["root"].unique().to_pylist()
    root = roots[0] if len(roots) == 1 and roots[0] else None
    catalog = with_stored_source(Catalog.of_source(source, records), root)
    return replace(catalog, source=source, boxes=None)  # the source crops
