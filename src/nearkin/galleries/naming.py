"""A gallery's decision on photos that `search` or `eval` have embedded themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.embedding.model import Model
from nearkin.galleries.backend import NO_ID, Integers, Vectors
from nearkin.galleries.deciding.judging import Judge, Sighting
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.photos import is_blank, pixels_for
from nearkin.kernels.spans import spans
from nearkin.progress import progress

_PHOTOS_AT_A_TIME = 64


class Photos(NamedTuple):
    """`hidden` are, for each one, the gallery's rows that it must not see."""

    model: Model
    catalog: Catalog
    vectors: Vectors
    hidden: Sequence[Integers] = ()


def name_photos(judge: Judge, photos: Photos, ids: Integers) -> Integers:
    """For each photo, a row that shows the identity which it is named as; or `NO_ID`.

    Args:
        ids: of the gallery's rows, rising.
    """
    model, catalog, vectors, hidden = photos
    named = np.full(len(catalog), NO_ID)
    with progress("Identifying", len(catalog)) as advance:
        for span in spans(len(catalog), _PHOTOS_AT_A_TIME):
            sightings = [
                Sighting([place], vectors[[place]], ids[hidden[place]] if hidden else NO_IDS)
                for place in range(span.start, span.stop)
            ]
            verdicts = judge.verdicts(sightings)
            named[span] = [v.candidates.nearest[0] if v.is_named else NO_ID for v in verdicts]
            advance(len(sightings))

    def is_flat(place: int) -> bool:
        return is_blank(pixels_for(model, catalog.image(place)))

    places = np.flatnonzero(named != NO_ID)
    named[places] = np.searchsorted(ids, named[places])
    are_blank = np.fromiter(prefetched(is_flat, places.tolist(), default_workers()), bool)
    named[places[are_blank]] = NO_ID
    return named
