"""The enrolled images that a query is scored against: all of those of its nearest identities."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import NO_ID, Filter, Integers, Vectors, View

SPARE_IDENTITIES = 5  # beyond those asked for, as averaging changes the order
IMAGES_PER_IDENTITY = 16  # a first guess, when looking for so many identities

_MOST_POOLED = 20_000
_MOST_NEIGHBOURS = 1 << 24  # of all queries together
_QUERIES_AT_A_TIME = 128


class Scanned(NamedTuple):
    """The rows of a pool that a query was compared with."""

    rows: Integers
    cosines: Vectors


class Pool(NamedTuple):
    ids: Integers
    identities: Integers
    groups: Integers
    vectors: Vectors

    @staticmethod
    def of(view: View, ids: Integers) -> "Pool":
        return Pool(ids, view.identities(ids), view.groups(ids), view.vectors(ids))

    def scan(self, queries: Vectors) -> Iterator[Scanned]:
        rows = np.arange(len(self.ids))
        for start in range(0, len(queries), _QUERIES_AT_A_TIME):
            for cosines in queries[start : start + _QUERIES_AT_A_TIME] @ self.vectors.T:
                yield Scanned(rows, cosines)


def nearby(view: View, queries: Vectors, count: int, where: Filter = ()) -> list[Integers]:
    """For each query, the nearest images of the identities that could be among its best `count`."""
    count = min(count + SPARE_IDENTITIES, view.state.labels)
    found = [np.empty(0, np.int64)] * len(queries)
    asking, k = list(range(len(queries))), count * IMAGES_PER_IDENTITY
    while asking and k:
        unfinished = []
        for place, ids in zip(asking, view.nearest(queries[asking], k, where).ids, strict=True):
            ids = ids[ids != NO_ID]
            identities = view.identities(ids)
            distinct = list(dict.fromkeys(identities.tolist()))
            found[place] = ids[np.isin(identities, distinct[:count])]
            if len(distinct) < count and len(ids) == k < _MOST_POOLED:
                unfinished.append(place)
        asking, k = unfinished, 8 * k
        if k * len(asking) > _MOST_NEIGHBOURS:
            break
    return found


def pool_around(view: View, ids: Integers, where: Filter = ()) -> Pool:
    """With the other images of their identities, unless those are too many."""
    identities = np.unique(view.identities(ids))
    if sum(each.images for each in view.labels(identities).values()) > _MOST_POOLED:
        return Pool.of(view, np.unique(ids))
    members = view.members(identities)
    return Pool.of(view, members[np.isin(members, view.ids(where))] if where else members)


def scans(view: View, queries: Vectors, count: int) -> Iterator[tuple[Pool, Scanned]]:
    """For many queries. A small gallery is one pool for all of them."""
    if not len(queries):
        return
    if view.state.images <= _MOST_POOLED:
        pool = Pool.of(view, view.ids())
        yield from ((pool, scanned) for scanned in pool.scan(queries))
        return
    for query, ids in zip(queries, nearby(view, queries, count), strict=True):
        pool = pool_around(view, ids)
        yield pool, next(pool.scan(query[None]))
