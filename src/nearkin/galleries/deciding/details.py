"""The details of a gallery's images, which it keeps beside their vectors while they count."""

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

import numpy as np
from PIL import Image

from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.galleries.backend import Change, Integers, View
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.originals import Originals
from nearkin.matching.features import Features, side_of
from nearkin.matching.reading import read_features
from nearkin.progress import progress

_IMAGES_AT_A_TIME = 64


class ImageDetails:
    """Those of one view. Any that it lacks are found in the images, and `remembered` if asked."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._found: dict[int, bytes] = {}

    def of(self, ids: Integers) -> Iterator[Features]:
        return map(Features.from_bytes, self._contents(ids))

    def remember(self, ids: Integers) -> None:
        """For details that will be read more than once."""
        with progress("Finding details", len(ids)) as advance:
            for number, content in zip(ids.tolist(), self._contents(ids), strict=True):
                self._found[number] = content
                advance()

    def keep(self, change: Change, ids: Integers) -> None:
        """Store those of these images, so that they outlast the images' files."""
        ids = ids[~change.has("details", ids) & change.has("thumbnail", ids)]
        contents = self._contents(ids)
        with progress("Storing details", len(ids)) as advance:
            for chunk in in_chunks(ids, _IMAGES_AT_A_TIME):
                change.attach("details", chunk, list(islice(contents, len(chunk))))
                advance(len(chunk))

    def _contents(self, ids: Integers) -> Iterator[bytes]:
        is_lacking = ~self._view.has("details", ids) & ~np.isin(ids, list(self._found))
        lacking = set(ids[is_lacking].tolist())
        with closing(self._find(ids[is_lacking])) as fresh:
            for chunk in in_chunks(ids, _IMAGES_AT_A_TIME):
                stored = self._view.attachments("details", chunk)
                for number, content in zip(chunk.tolist(), stored, strict=True):
                    yield (
                        next(fresh)
                        if number in lacking
                        else content or self._found.get(number, b"")
                    )

    def _find(self, ids: Integers) -> Generator[bytes, None, None]:
        originals = Originals.of(self._view, ids)

        def find(place: int) -> bytes:
            try:
                return read_features(originals.best_with_warning(place)).to_bytes()
            except Unreadable:  # it was enrolled as a vector
                return b""

        yield from prefetched(find, range(len(ids)), default_workers())


def drop_details(change: Change) -> None:
    ids = np.concatenate([change.ids(), change.strangers()])
    for chunk in in_chunks(ids[change.has("details", ids)]):
        change.attach("details", chunk, [None] * len(chunk))


def typical_side(view: View, ids: Integers) -> float:
    """Of these images' thumbnails, which are never enlarged; 0 if they have none."""
    thumbnails = filter(None, view.attachments("thumbnail", ids))
    return float(
        np.median([side_of(Image.open(io.BytesIO(each)).size) for each in thumbnails] or 0)
    )
