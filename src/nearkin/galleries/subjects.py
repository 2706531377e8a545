"""What a gallery answers for: a photo as it is given, an object in a photo, or a video's track."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.video import Video
from nearkin.data.readers.videos import is_moving
from nearkin.detection.detector import Detector
from nearkin.embedding.model import Model
from nearkin.galleries.backend import Vectors
from nearkin.galleries.deciding.answers import Query
from nearkin.galleries.objects import Found, find_objects
from nearkin.galleries.photos import embed_crops, embed_photos, is_blank, pixels_for
from nearkin.progress import progress

if TYPE_CHECKING:
    from nearkin.detection.tracking.tracks import Track


class Subject(NamedTuple):
    """Attributes:
    photo: the place of its photo or video, among all that were asked about.
    queries: one, or a track's views with the best first.
    is_searched: whether a detector has looked for it.
    """

    photo: int
    queries: list[Query]
    is_searched: bool = False
    detection_score: float | None = None
    track: "Track | None" = None


@dataclass(frozen=True)
class Looking:
    """Attributes:
    detector: None takes photos and frames whole.
    threshold: gives the cosine from which two crops probably show one identity.
    surest: whether each file is a photo, of which only the surest object counts.
    together: whether photos share answers, so that each can show but one thing.
    """

    model: Model
    detector: Detector | None
    threshold: Callable[[], float | None]
    surest: bool
    together: bool
    skip_unreadable: bool

    def subjects(self, catalogs: Sequence[Catalog]) -> list[Subject]:
        """In the order of the files."""
        subjects: list[Subject] = []
        first = 0
        for catalog in catalogs:
            subjects += [each._replace(photo=first + each.photo) for each in self._of(catalog)]
            first += len(catalog)
        return sorted(subjects, key=attrgetter("photo"))

    def _of(self, catalog: Catalog) -> Iterator[Subject]:
        as_given, to_search = [], []
        for row in range(len(catalog)):
            stored = catalog.image(row)
            if not (stored.box or self.surest) and is_moving(stored):
                yield from self._in_video(row, stored)
            elif stored.box or self.detector is None:
                as_given.append(row)
            else:
                to_search.append(row)
        if as_given:
            own = catalog if len(as_given) == len(catalog) else catalog.take(np.array(as_given))
            queries = embed_photos(self.model, own, self.skip_unreadable)
            yield from (Subject(row, [query]) for row, query in zip(as_given, queries, strict=True))
        if to_search and self.detector:
            yield from self._in_photos(self.detector, catalog, to_search)

    def _in_photos(
        self, detector: Detector, catalog: Catalog, rows: list[int]
    ) -> Iterator[Subject]:
        def search(row: int) -> list[Found] | Unreadable:
            try:
                return find_objects(detector, catalog.image(row))
            except Unreadable as error:
                return error

        wants_one = self.surest or self.together
        searched = prefetched(search, rows, default_workers() if rows[1:] else 0)
        with closing(searched), progress("Finding things", len(rows)) as advance:
            for row, found in zip(rows, searched, strict=True):
                stored, group = catalog.image(row), catalog.groups[row]
                if isinstance(found, Unreadable):
                    yield Subject(row, [self._unreadable(stored, found)], is_searched=True)
                elif found:
                    yield from self._of_objects(
                        row, stored, group, found[:1] if wants_one else found
                    )
                elif wants_one:
                    yield Subject(row, [self._faulty(stored, "nothing found")], is_searched=True)
                advance()

    def _of_objects(
        self, row: int, stored: StoredImage, group: str, objects: list[Found]
    ) -> Iterator[Subject]:
        vectors, are_blank = embed_crops(self.model, [each.crop for each in objects])
        for found, vector, is_flat in zip(objects, vectors, are_blank, strict=True):
            image = stored._replace(box=found.box)
            query = Query(vector, stored.name, image, group, "blank" if is_flat else None)
            yield Subject(row, [query], True, found.score)

    def _in_video(self, row: int, stored: StoredImage) -> Iterator[Subject]:
        try:
            tracks = self._tracks(Video(stored))
        except Unreadable as error:
            yield Subject(row, [self._unreadable(stored, error)], self.detector is not None)
            return
        for track in tracks:
            is_flat = is_blank(pixels_for(self.model, track.views[0].crop))
            fault = "blank" if is_flat else None
            queries = [
                Query(view.vector, stored.name, view.crop, fault=fault, track=track)
                for view in track.views
            ]
            if self.detector is None:
                yield Subject(row, queries, track=track)
            else:
                yield Subject(row, queries, True, round(float(track.found.scores.mean()), 4), track)

    def _tracks(self, video: Video) -> "list[Track]":
        from nearkin.detection import tracking  # slow to import

        def describe(crops: Sequence[Image.Image]) -> Vectors:
            return embed_crops(self.model, crops)[0]

        least = self.threshold()
        appearance = tracking.Appearance(describe, 1.0 if least is None else least)
        if self.detector is None:
            return [tracking.whole_track(video, appearance)]
        return tracking.follow(video, self.detector, appearance, tracking.SECONDS_BETWEEN_LOOKS)

    def _unreadable(self, stored: StoredImage, error: Unreadable) -> Query:
        if not self.skip_unreadable:
            raise error
        return self._faulty(stored, "unreadable")._replace(error=error.reason)

    def _faulty(self, stored: StoredImage, fault: str) -> Query:
        return Query(np.zeros(self.model.dim, np.float32), stored.name, stored, fault=fault)
