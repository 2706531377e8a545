"""From images to a gallery's rows."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import MISSING
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.exif import capture_day
from nearkin.data.images.resizing import Pixels, load_thumbnail
from nearkin.data.readers.stored import root_text
from nearkin.data.skipped import skipped_rows
from nearkin.galleries.encoders import Encoder, is_blank
from nearkin.galleries.index import Index
from nearkin.galleries.originals import digest_of, file_of, in_memory
from nearkin.galleries.rows import Vectors, make_rows
from nearkin.progress import log, progress
from nearkin.wording import counted, some_of

_THUMBNAIL_SIDE = 192
_ROWS_PER_WRITE = 4096
_BYTES_PER_WRITE = 1 << 27


class _Photo(NamedTuple):
    place: int
    cells: dict[str, Any]
    pixels: Pixels | None


@dataclass
class Enrolment:
    """Turns catalogs into rows, and counts what it leaves out.

    Attributes:
        index: images that it holds are left out.
        repeated_ids: the ids that those have.
        blank: the names of frames that show nothing.
        conflicts: the paths of repeated images whose label differs this time.
    """

    encoder: Encoder
    index: Index
    counts: Counter[str] = field(default_factory=Counter)
    repeated_ids: list[int] = field(default_factory=list)
    blank: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    _labels: dict[str, str] = field(default_factory=dict)  # by digest

    def rows(self, catalog: Catalog, vectors: Vectors | None = None) -> Iterator[pa.Table]:
        """Of the labelled images. With their `vectors`, an image's file need not be there."""
        labelled = np.flatnonzero(catalog.labels.codes != MISSING).tolist()
        self.counts["unlabelled"] += len(catalog) - len(labelled)
        yield from _in_large_tables(self._batches(catalog, labelled, vectors))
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

    def _batches(
        self, catalog: Catalog, places: list[int], vectors: Vectors | None
    ) -> Iterator[pa.Table]:
        root = root_text(catalog) or ""

        def load(number: int) -> _Photo | None:
            place = places[number]
            cells = catalog[place]._asdict() | {"root": root, "thumbnail": None, "original": None}
            try:
                return self._read(catalog, place, cells, needs_pixels=vectors is None)
            except Unreadable as error:
                if vectors is None:
                    catalog.skip(place, error.reason)
                    return None
            digest = digest_of(vectors[place].tobytes(), None)
            return _Photo(place, cells | {"digest": digest}, None)

        with progress("Enrolling", len(places)) as advance:
            for loaded in self.encoder.batches(load, len(places)):
                if photos := self._new_ones([photo for photo in loaded if photo]):
                    yield self._table(photos, vectors)
                advance(len(loaded))

    def _read(
        self, catalog: Catalog, place: int, cells: dict[str, Any], needs_pixels: bool
    ) -> _Photo | None:
        stored = catalog.image(place)
        file = file_of(stored)
        image = in_memory(file, stored.name, stored.box)
        pixels = self.encoder.pixels_of(image) if needs_pixels else None
        if pixels is not None and is_blank(pixels):
            self.blank.append(stored.name)
            return None
        load_thumbnail(image, _THUMBNAIL_SIDE).save(thumbnail := io.BytesIO(), "JPEG", quality=80)
        found = {
            "digest": digest_of(file, stored.box),
            "thumbnail": thumbnail.getvalue(),
            "original": None if cells["root"] else file,
        }
        if catalog.grouping == "absent":
            found["group"] = capture_day(image)
        return _Photo(place, cells | found, pixels)

    def _new_ones(self, photos: list[_Photo]) -> list[_Photo]:
        for row in self.index.rows_with("digest", [photo.cells["digest"] for photo in photos]):
            self._labels[self.index.cell("digest", row)] = self.index.cell("label", row)
            self.repeated_ids.append(int(self.index.ids[row]))
        new = []
        for photo in photos:
            digest, label = photo.cells["digest"], photo.cells["label"]
            if digest not in self._labels:
                self._labels[digest] = label
                new.append(photo)
            elif self._labels[digest] != label:
                self.conflicts.append(photo.cells["path"])
        self.counts["repeated"] += len(photos) - len(new)
        self.counts["without files"] += sum(not photo.cells["thumbnail"] for photo in new)
        return new

    def _table(self, photos: list[_Photo], vectors: Vectors | None) -> pa.Table:
        if vectors is None:
            own = self.encoder.embed([p.pixels for p in photos if p.pixels is not None])
        else:
            own = vectors[[photo.place for photo in photos]]
        names = (*Record._fields, "root", "digest", "thumbnail", "original")
        return make_rows(own, {name: [photo.cells[name] for photo in photos] for name in names})


def _in_large_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each write to the store makes a file and a version."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        joined = pa.concat_tables(held)
        if len(joined) >= _ROWS_PER_WRITE or joined.nbytes >= _BYTES_PER_WRITE:
            yield joined
            held = []
    if held:
        yield pa.concat_tables(held)
