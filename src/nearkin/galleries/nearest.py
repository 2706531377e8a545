"""The nearest of some vectors, by comparing with each."""

from collections.abc import Iterable, Iterator

import numpy as np

from nearkin.galleries.backend import NO_ID, Integers, Neighbours, Vectors

_COSINES_AT_A_TIME = 1 << 21
_IDS_AT_A_TIME = 1 << 12


def in_chunks(ids: Integers, size: int = _IDS_AT_A_TIME) -> Iterator[Integers]:
    return (ids[start : start + size] for start in range(0, len(ids), size))


def no_neighbours(queries: int, k: int) -> Neighbours:
    return Neighbours(np.full((queries, k), -np.inf, np.float32), np.full((queries, k), NO_ID))


def nearer(found: Neighbours, queries: Vectors, parts: Iterable[tuple[Integers, Vectors]]) -> None:
    """Let the ids and vectors of each part take the places of neighbours that are further."""
    for ids, vectors in parts:
        step = max(1, _COSINES_AT_A_TIME // (len(ids) + found.ids.shape[1]))
        for start in range(0, len(queries), step):
            span = slice(start, start + step)
            own = Neighbours(found.cosines[span], found.ids[span])
            take_nearer(own, ids, queries[span] @ vectors.T)


def take_nearer(found: Neighbours, ids: Integers, cosines: Vectors) -> None:
    """`cosines` is (queries, ids). Among equal ones, those that came first stay first."""
    is_nearer = cosines > found.cosines[:, -1:]
    k = found.ids.shape[1]
    for query in np.flatnonzero(is_nearer.any(1)):
        places = np.flatnonzero(is_nearer[query])
        joined = np.concatenate([found.cosines[query], cosines[query, places]])
        best = highest(joined, k)
        found.ids[query] = np.concatenate([found.ids[query], ids[places]])[best]
        found.cosines[query] = joined[best]


def highest(values: Vectors, count: int) -> Integers:
    """The places of the highest values, the highest first."""
    if len(values) <= count:
        return np.argsort(-values, kind="stable")
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]
