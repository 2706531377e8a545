"""The enrolled images that photos are scored against: at least their nearest identities'."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.galleries.backend import NO_ID, Filter, Integers, Mask, Vectors, View

MOST_POOLED = 20_000
IMAGES_PER_IDENTITY = 16  # a first guess, when looking for so many identities
NO_IDS = np.empty(0, np.int64)

_MOST_NEIGHBOURS = 1 << 24  # of all photos together
_SIGHTINGS_AT_A_TIME = 64


class Pool(NamedTuple):
    """Images in the order of their ids."""

    ids: Integers
    identities: Integers
    groups: Integers
    vectors: Vectors

    @staticmethod
    def of(view: View, ids: Integers, known: "Pool | None" = None) -> "Pool":
        """What is `known` of an image is not read again."""
        if known is None or not len(known.ids):
            return Pool(ids, view.identities(ids), view.groups(ids), view.vectors(ids))
        pool = known.take(np.searchsorted(known.ids, ids).clip(max=len(known.ids) - 1))
        if (is_new := pool.ids != ids).any():
            for column, values in zip(pool, Pool.of(view, ids[is_new]), strict=True):
                np.asarray(column)[is_new] = values
        return pool

    def take(self, rows: Integers | Mask) -> "Pool":
        return Pool(self.ids[rows], self.identities[rows], self.groups[rows], self.vectors[rows])


class Scan(NamedTuple):
    """The cosines (photos, images) of one sighting's photos with a pool. −inf hides an image."""

    pool: Pool
    cosines: Vectors


def scan_pool(pool: Pool, sightings: Sequence[Vectors]) -> Iterator[Scan]:
    for start in range(0, len(sightings), _SIGHTINGS_AT_A_TIME):
        block = sightings[start : start + _SIGHTINGS_AT_A_TIME]
        for cosines in by_sighting(np.concatenate(block) @ pool.vectors.T, block):
            yield Scan(pool, cosines)


def pool_around(view: View, ids: Integers, allowed: Integers | None) -> Pool:
    """With the other images of their identities, unless those are too many."""
    identities = np.unique(view.identities(ids))
    if sum(each.images for each in view.labels(identities).values()) <= MOST_POOLED:
        ids = view.members(identities)
    return Pool.of(view, np.unique(ids if allowed is None else ids[are_among(ids, allowed)]))


def by_sighting(rows: NDArray[Any], sightings: Sequence[Sized]) -> list[NDArray[Any]]:
    return np.split(rows, np.cumsum([len(each) for each in sightings[:-1]], dtype=int))


def are_among(ids: Integers, rising: Integers) -> Mask:
    return np.asarray(np.searchsorted(rising, ids, "right") > np.searchsorted(rising, ids))


def nearby(view: View, photos: Vectors, count: int, where: Filter) -> list[Integers]:
    """For each photo, the nearest images of its nearest identities."""
    count = min(count, view.state.labels)
    found = [NO_IDS] * len(photos)
    asking, k = list(range(len(photos))), count * IMAGES_PER_IDENTITY
    while asking and k:
        unfinished = []
        for place, ids in zip(asking, view.nearest(photos[asking], k, where).ids, strict=True):
            ids = ids[ids != NO_ID]
            identities = view.identities(ids)
            distinct = list(dict.fromkeys(identities.tolist()))
            found[place] = ids[np.isin(identities, distinct[:count])]
            if len(distinct) < count and len(ids) == k < MOST_POOLED:
                unfinished.append(place)
        asking, k = unfinished, 8 * k
        if k * len(asking) > _MOST_NEIGHBOURS:
            break
    return found
