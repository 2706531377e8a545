"""The file of an image that is being enrolled, and finding that file again."""

import hashlib
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np
from PIL import Image

from nearkin.data.boxes import Box, box_text, parse_box
from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.decoding import Unreadable, open_image, unreadable
from nearkin.data.images.in_memory import ListSource
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.images.viewing import as_viewed
from nearkin.data.readers.stored import with_stored_source
from nearkin.data.storage.retries import retried
from nearkin.galleries.backend import Attachment, Backend, Entry, Integers, NotEnrolled, View
from nearkin.progress import log

Fetch = Callable[[Attachment, Integers], Sequence[bytes | None]]
Origin = Literal["upload", "file", "thumbnail"]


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


def fetching_from(backend: Backend) -> Fetch:
    """An image that has been erased has no attachments."""

    def fetch(kind: Attachment, ids: Integers) -> Sequence[bytes | None]:
        try:
            return backend.read(lambda view: view.attachments(kind, ids))
        except NotEnrolled:
            return [None] * len(ids)

    return fetch


class Originals:
    """The best pictures that there are of some images or strangers, by their place in `ids`.

    Args:
        moved_to: a folder to look in, after the one that an image was enrolled from.

    Attributes:
        moved: the ids that have been found there.
    """

    def __init__(
        self, ids: Integers, entries: Sequence[Entry], fetch: Fetch, moved_to: str | None = None
    ) -> None:
        self.ids = ids
        self.entries = entries
        self.moved: set[int] = set()
        self._fetch = fetch
        self._moved_to = moved_to
        self._files_at = cache(self._find_files)
        self._has_warned = False

    @classmethod
    def of(cls, view: View, ids: Integers, moved_to: str | None = None) -> "Originals":
        """For as long as the view lasts."""
        return cls(ids, view.entries(ids), view.attachments, moved_to)

    def outlasting(self, backend: Backend) -> "Originals":
        """For use after the view has ended."""
        return Originals(self.ids, self.entries, fetching_from(backend), self._moved_to)

    def __len__(self) -> int:
        return len(self.entries)

    def exact(self, place: int) -> StoredImage:
        """The very image that was enrolled, or `Unreadable`."""
        record, root, digest = self.entries[place]
        path, box = record.path, parse_box(record.box)
        if not root:
            if (file := self._kept(place, "upload")) is None:
                raise unreadable(path, "it was enrolled as a vector alone")
            return in_memory(file, path, box)
        failures = []
        for folder in filter(None, (root, self._moved_to)):
            try:
                file = file_of(self._file_in(folder, place))
            except Unreadable as error:
                failures.append(error)
                continue
            # Without a thumbnail, its file was never seen.
            if digest_of(file, box) == digest or self._kept(place, "thumbnail") is None:
                if folder != root:
                    self.moved.add(int(self.ids[place]))
                return in_memory(file, path, box)
            failures.append(unreadable(path, "its file has changed since it was enrolled"))
        raise failures[-1]

    def has_file(self, place: int) -> bool:
        """Where it was enrolled from. Only its start is read."""
        with suppress(Unreadable), open_image(self._file_in(self.entries[place].root, place)):
            return True
        return False

    def best(self, place: int) -> tuple[StoredImage, Origin]:
        """A thumbnail is cropped to the box already. `Unreadable` if there is no picture at all."""
        entry = self.entries[place]
        try:
            return self.exact(place), "file" if entry.root else "upload"
        except Unreadable:
            if (thumbnail := self._kept(place, "thumbnail")) is None:
                raise
            return in_memory(thumbnail, entry.record.path), "thumbnail"

    def best_with_warning(self, place: int) -> StoredImage:
        stored, origin = self.best(place)
        if origin == "thumbnail" and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{stored.name} has gone or changed since it was enrolled. Thumbnails stand in for "
                "such images, and show few details. If they have moved, say where: `nearkin "
                "gallery upgrade GALLERY MODEL --images DIR`, with the same model."
            )
        return stored

    def as_catalog(self) -> Catalog:
        """As the rest of nearkin takes images. One without any picture is blank."""
        roots = {entry.root for entry in self.entries}
        root = roots.pop() if len(roots) == 1 else ""
        catalog = Catalog.of_source(self, (entry.record for entry in self.entries))
        return replace(with_stored_source(catalog, root or None), source=self, boxes=None)

    def open(self, index: int) -> Content:
        """Cropped to its box."""
        try:
            with open_image(self.best_with_warning(index)) as image:
                return as_viewed(image).copy()
        except Unreadable:
            return Image.new("RGB", (32, 32), "grey")

    def size(self, index: int) -> int:
        return 0

    def _kept(self, place: int, kind: Attachment) -> bytes | None:
        return self._fetch(kind, self.ids[place : place + 1])[0]

    def _file_in(self, folder: str, place: int) -> StoredImage:
        places, files = self._files_at(self.entries[place].root, folder)
        return files.image(int(np.searchsorted(places, place)))

    def _find_files(self, root: str, folder: str) -> tuple[Integers, Catalog]:
        """The places of the images that were enrolled from a root, and their files in a folder."""
        places = [place for place, entry in enumerate(self.entries) if entry.root == root]
        own = (self.entries[place].record for place in places)
        records = (Record(record.path, split=record.split) for record in own)
        return np.array(places), with_stored_source(Catalog.of_source(self, records), folder)
