"""From images to what a gallery keeps of them."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from nearkin.data.boxes import Box, box_text
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.exif import capture_day
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import Pixels, load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.data.readers.stored import root_text
from nearkin.data.skipped import skipped_rows
from nearkin.detection.detector import Detector
from nearkin.embedding.model import Model
from nearkin.galleries.backend import Entry, NewImages, Vectors, View
from nearkin.galleries.finding import as_enrolled
from nearkin.galleries.objects import find_objects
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


@dataclass(frozen=True)
class Crowded:
    """A photo that holds several things, so that its label could mean any of them."""

    path: str
    boxes: list[Box]

    @property
    def reason(self) -> str:
        return f"it holds {len(self.boxes):,} things: {', '.join(map(box_text, self.boxes))}"


@dataclass
class Enrolment:
    """Prepares catalogs for a gallery, and counts what it leaves out.

    Attributes:
        view: images that it holds are left out.
        detector: crops the photos that have no box.
        takes_all: whether each thing in a photo is taken. Otherwise the photo must hold only one.
        blank: the names of frames that show nothing.
        uncropped: the names of photos in which the detector found nothing.
        repeats: the images that it holds, as they were given this time.
    """

    model: Model
    view: View
    detector: Detector | None = None
    takes_all: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    blank: list[str] = field(default_factory=list)
    crowded: list[Crowded] = field(default_factory=list)
    uncropped: list[str] = field(default_factory=list)
    repeats: list[Entry] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    _digests: set[str] = field(default_factory=set)

    def parts(self, catalog: Catalog, vectors: Vectors | None = None) -> Iterator[NewImages]:
        """Of the labelled images. With their `vectors`, an image's file need not be there."""
        labelled = np.flatnonzero(catalog.labels.codes != MISSING).tolist()
        self.counts["unlabelled"] += len(catalog) - len(labelled)
        for photos in self._read_all(catalog, labelled, vectors):
            if new := self._new_ones(catalog, photos):
                yield self._embedded(new, vectors)
        catalog.readable_rows(alone=True)
        self.skipped |= dict(skipped_rows([catalog.skipped]))
        self.skipped |= dict.fromkeys(self.blank, "it is blank")
        self.skipped |= {each.path: each.reason for each in self.crowded}

    def announce(self) -> None:
        if count := self.counts["unlabelled"]:
            log.warning(f"Left out {counted(count, 'image')} without a label.")
        if self.blank:
            log.warning(
                f"Left out {counted(len(self.blank), 'blank frame')}: {some_of(self.blank)}."
            )
        if self.crowded:
            log.warning(
                f"Left out {counted(len(self.crowded), 'photo')} with several things: "
                f"{some_of([each.path for each in self.crowded])}. Give each one's box in a table, "
                "or add --whole if they are cropped already."
            )
        if self.uncropped:
            log.warning(
                f"The detector found nothing in {counted(len(self.uncropped), 'photo')}, which "
                f"went in whole: {some_of(self.uncropped)}."
            )
        if count := self.counts["without files"]:
            log.warning(f"{counted(count, 'image')} could not be read, and got no thumbnail.")

    def _read_all(
        self, catalog: Catalog, places: list[int], vectors: Vectors | None
    ) -> Iterator[list[_Photo]]:
        """Threads read ahead. Embedding waits, as images that are enrolled already need none."""
        root = root_text(catalog) or ""
        labels = as_enrolled(self.view, catalog.labels.names.tolist())

        def read(place: int) -> list[_Photo]:
            record = catalog[place]
            entry = Entry(record._replace(label=labels[record.label]), root)
            try:
                return self._read(catalog, place, entry, needs_pixels=vectors is None)
            except Unreadable as error:
                if vectors is None:
                    catalog.skip(place, error.reason)
                    return []
            return [_Photo(place, entry._replace(digest=digest_of(vectors[place].tobytes(), None)))]

        size = self.model.encoder.batch_size if root else _UPLOADS_AT_A_TIME
        workers = default_workers() if len(places) > size else 0
        batches = prefetched(
            lambda span: list(map(read, places[span])), spans(len(places), size), workers
        )
        with closing(batches), progress("Enrolling", len(places)) as advance:
            for photos in batches:
                yield list(chain.from_iterable(photos))
                advance(len(photos))

    def _read(self, catalog: Catalog, place: int, entry: Entry, needs_pixels: bool) -> list[_Photo]:
        stored = catalog.image(place)
        file = file_of(stored)
        given = in_memory(file, stored.name, stored.box)
        record = entry.record
        if catalog.grouping == "absent":
            record = record._replace(group=capture_day(given))
        photos = []
        for box in self._boxes_in(given, file) if needs_pixels else [stored.box]:
            image = given._replace(box=box)
            pixels = pixels_for(self.model, image) if needs_pixels else None
            if pixels is not None and is_blank(pixels):
                self.blank.append(stored.name)
                continue
            own = Entry(record._replace(box=box_text(box)), entry.root, digest_of(file, box))
            photos.append(
                _Photo(place, own, thumbnail_of(image), None if own.root else file, pixels)
            )
        return photos

    def _boxes_in(self, image: StoredImage, file: bytes) -> list[Box | None]:
        """A photo that is enrolled whole stays so, as adding it again must change nothing."""
        if image.box or not self.detector or len(self.view.find("digest", [digest_of(file, None)])):
            return [image.box]
        boxes = [found.box for found in find_objects(self.detector, image)]
        if len(boxes) > 1 and not self.takes_all:
            self.crowded.append(Crowded(image.name, boxes))
            return []
        return [*boxes] or [None]

    def _new_ones(self, catalog: Catalog, photos: list[_Photo]) -> list[_Photo]:
        enrolled = self.view.find("digest", {each.entry.digest for each in photos} - self._digests)
        self._digests.update(each.digest for each in self.view.entries(enrolled))
        new = []
        for photo in photos:
            record, root, digest = photo.entry
            if digest in self._digests:
                as_given = record._replace(group=catalog.groups[photo.place])
                self.repeats.append(Entry(as_given, root, digest))
            else:
                self._digests.add(digest)
                new.append(photo)
        self.counts["without files"] += sum(not photo.thumbnail for photo in new)
        if self.detector:
            whole = (
                photo for photo in new if photo.pixels is not None and not photo.entry.record.box
            )
            self.uncropped += [photo.entry.record.path for photo in whole]
        return new

    def _embedded(self, photos: list[_Photo], vectors: Vectors | None) -> NewImages:
        places, entries, thumbnails, uploads, pixels = zip(*photos, strict=True)
        own = self.model.encoder(np.stack(pixels)) if vectors is None else vectors[list(places)]
        return NewImages(entries, own, {"thumbnail": thumbnails, "upload": uploads})


def thumbnail_of(image: StoredImage) -> bytes:
    load_thumbnail(image, _THUMBNAIL_SIDE).save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()
