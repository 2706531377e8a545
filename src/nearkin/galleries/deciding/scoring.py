"""How an identity's images combine into its score.

The score is a photo's cosine to the mean of the identity's nearest images: one, two and so on up
to five, whichever gives most. Averaging cancels each photo's own pose and light, and an identity
with several looks is not held to their mean.
"""

from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import NO_ID, Integers, Vectors
from nearkin.galleries.deciding.pools import IMAGES_PER_IDENTITY, Pool, Scan
from nearkin.galleries.nearest import highest

IMAGES_AVERAGED = 5
SPARE_IDENTITIES = 5  # beyond those asked for, as averaging changes the order
UNSEEN = -1.0  # the score of an identity that has no image to compare with


class Scored(NamedTuple):
    """For one sighting. All but `identities` are (photos, identities).

    Attributes:
        nearest, cosines: the id of each identity's nearest image, and the cosine with that.
    """

    identities: Integers
    scores: Vectors
    nearest: Integers
    cosines: Vectors


def shortlist(scan: Scan, count: int) -> Integers:
    """Each photo's `count` nearest identities, with repeats."""
    found: list[int] = []
    for cosines in scan.cosines:
        images = count * IMAGES_PER_IDENTITY
        while True:
            distinct = dict.fromkeys(scan.pool.identities[highest(cosines, images)].tolist())
            if len(distinct) >= count or images >= len(cosines):
                break
            images *= 8
        found += list(distinct)[:count]
    return np.array(found, np.int64)


def score_identities(scan: Scan, wanted: Integers) -> Scored:
    """Each of them once, in the order in which they first appear."""
    distinct, firsts = np.unique(wanted, return_index=True)
    rows = np.flatnonzero(np.isin(scan.pool.identities, distinct))
    columns = firsts.argsort().argsort()[np.searchsorted(distinct, scan.pool.identities[rows])]
    each = [
        _score(scan.pool, rows, cosines[rows], columns, len(distinct)) for cosines in scan.cosines
    ]
    return Scored(wanted[np.sort(firsts)], *map(np.array, zip(*each, strict=True)))


def _score(
    pool: Pool, rows: Integers, cosines: Vectors, columns: Integers, count: int
) -> tuple[Vectors, Integers, Vectors]:
    order = np.lexsort((-cosines, columns))
    ranks = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
    is_near = (ranks < IMAGES_AVERAGED) & (cosines[order] > -np.inf)
    near = order[is_near]
    slots = columns[near], ranks[is_near]

    ids = np.full((count, IMAGES_AVERAGED), NO_ID)
    best = np.zeros(ids.shape, np.float32)
    vectors = np.zeros((*ids.shape, pool.vectors.shape[1]), np.float32)
    ids[slots], best[slots] = pool.ids[rows[near]], cosines[near]
    vectors[slots] = pool.vectors[rows[near]]
    products = vectors @ vectors.transpose(0, 2, 1)  # (identities, images, images)
    squared_lengths = products.cumsum(1).cumsum(2).diagonal(axis1=1, axis2=2)
    scores = (best.cumsum(1) / np.sqrt(squared_lengths.clip(1e-6))).max(1).clip(-1, 1)
    scores[ids[:, 0] == NO_ID] = best[ids[:, 0] == NO_ID, 0] = UNSEEN
    return scores, ids[:, 0], best[:, 0]
