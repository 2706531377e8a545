"""From images to what a gallery keeps of them."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.exif import capture_day
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import Pixels, load_thumbnail
from nearkin.data.readers.stored import root_text
from nearkin.data.skipped import skipped_rows
from nearkin.embedding.model import Model
from nearkin.galleries.backend import Entry, NewImages, Vectors, View
from nearkin.galleries.finding import as_enrolled
from nearkin.galleries.originals import digest_of, file_of, in_memory
from nearkin.galleries.photos import is_blank, pixels_for
from nearkin.kernels.spans import spans
from nearkin.progress import log, progress
from nearkin.wording import counted, some_of

_THUMBNAIL_SIDE = 192
_UPLOADS_AT_A_TIME = 8  # each is a whole file in memory


class _Photo(NamedTuple):
    place: int
    entry: Entry
    thumbnail: bytes | None = None
    upload: bytes | None = None
    pixels: Pixels | None = None


@dataclass
class Enrolment:
    """Prepares catalogs for a gallery, and counts what it leaves out.

    Attributes:
        view: images that it holds are left out.
        repeated_ids: the ids that those have.
        blank: the names of frames that show nothing.
        conflicts: the paths of repeated images whose label differs this time.
    """

    model: Model
    view: View
    counts: Counter[str] = field(default_factory=Counter)
    repeated_ids: list[int] = field(default_factory=list)
    blank: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    _labels: dict[str, str] = field(default_factory=dict)  # by digest

    def parts(self, catalog: Catalog, vectors: Vectors | None = None) -> Iterator[NewImages]:
        """Of the labelled images. With their `vectors`, an image's file need not be there."""
        labelled = np.flatnonzero(catalog.labels.codes != MISSING).tolist()
        self.counts["unlabelled"] += len(catalog) - len(labelled)
        for photos in self._read_all(catalog, labelled, vectors):
            if new := self._new_ones(photos):
                yield self._embedded(new, vectors)
        catalog.readable_rows(alone=True)
        self.skipped |= dict(skipped_rows([catalog.skipped]))
        self.skipped |= dict.fromkeys(self.blank, "it is blank")

    def announce(self) -> None:
        if count := self.counts["unlabelled"]:
            log.warning(f"Left out {counted(count, 'image')} without a label.")
        if self.blank:
            log.warning(
                f"Left out {counted(len(self.blank), 'blank frame')}: {some_of(self.blank)}."
            )
        if count := self.counts["without files"]:
            log.warning(f"{counted(count, 'image')} could not be read, and got no thumbnail.")
        if self.conflicts:
            log.warning(
                f"{counted(len(self.conflicts), 'image')} stayed under the label that came first: "
                f"{some_of(self.conflicts)}. To move an image, remove it and add it again."
            )

    def _read_all(
        self, catalog: Catalog, places: list[int], vectors: Vectors | None
    ) -> Iterator[list[_Photo]]:
        """Threads read ahead. Embedding waits, as images that are enrolled already need none."""
        root = root_text(catalog) or ""
        labels = as_enrolled(self.view, catalog.labels.names.tolist())

        def read(place: int) -> _Photo | None:
            record = catalog[place]
            entry = Entry(record._replace(label=labels[record.label]), root)
            try:
                return self._read(catalog, place, entry, needs_pixels=vectors is None)
            except Unreadable as error:
                if vectors is None:
                    catalog.skip(place, error.reason)
                    return None
            return _Photo(place, entry._replace(digest=digest_of(vectors[place].tobytes(), None)))

        size = self.model.encoder.batch_size if root else _UPLOADS_AT_A_TIME
        workers = default_workers() if len(places) > size else 0
        batches = prefetched(
            lambda span: list(map(read, places[span])), spans(len(places), size), workers
        )
        with closing(batches), progress("Enrolling", len(places)) as advance:
            for photos in batches:
                yield [photo for photo in photos if photo]
                advance(len(photos))

    def _read(
        self, catalog: Catalog, place: int, entry: Entry, needs_pixels: bool
    ) -> _Photo | None:
        stored = catalog.image(place)
        file = file_of(stored)
        image = in_memory(file, stored.name, stored.box)
        pixels = pixels_for(self.model, image) if needs_pixels else None
        if pixels is not None and is_blank(pixels):
            self.blank.append(stored.name)
            return None
        load_thumbnail(image, _THUMBNAIL_SIDE).save(thumbnail := io.BytesIO(), "JPEG", quality=80)
        record = entry.record
        if catalog.grouping == "absent":
            record = record._replace(group=capture_day(image))
        entry = Entry(record, entry.root, digest_of(file, stored.box))
        return _Photo(place, entry, thumbnail.getvalue(), None if entry.root else file, pixels)

    def _new_ones(self, photos: list[_Photo]) -> list[_Photo]:
        unseen = {photo.entry.digest for photo in photos} - self._labels.keys()
        enrolled = self.view.find("digest", unseen)
        self._labels |= {each.digest: each.record.label for each in self.view.entries(enrolled)}
        self.repeated_ids += enrolled.tolist()
        new = []
        for photo in photos:
            record, _, digest = photo.entry
            if digest not in self._labels:
                self._labels[digest] = record.label
                new.append(photo)
            elif self._labels[digest] != record.label:
                self.conflicts.append(record.path)
        self.counts["repeated"] += len(photos) - len(new)
        self.counts["without files"] += sum(not photo.thumbnail for photo in new)
        return new

    def _embedded(self, photos: list[_Photo], vectors: Vectors | None) -> NewImages:
        places, entries, thumbnails, uploads, pixels = zip(*photos, strict=True)
        own = self.model.encoder(np.stack(pixels)) if vectors is None else vectors[list(places)]
        return NewImages(entries, own, {"thumbnail": thumbnails, "upload": uploads})
