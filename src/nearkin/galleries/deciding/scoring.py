"""How an identity's images combine into its score.

The score is the query's cosine to the mean of the identity's nearest images: one, two and so on up
to five, whichever gives most. Averaging cancels each photo's own pose and light, and an identity
with several looks is not held to their mean. docs/results/galleries.md compares other rules.
"""

from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import Integers, Vectors
from nearkin.galleries.deciding.pools import IMAGES_PER_IDENTITY, SPARE_IDENTITIES, Pool, Scanned
from nearkin.galleries.nearest import highest

IMAGES_AVERAGED = 5


class Candidates(NamedTuple):
    """Identities with their scores and the rows of their nearest images, the best first."""

    identities: Integers
    scores: Vectors
    rows: Integers


def shortlist(pool: Pool, scanned: Scanned, count: int) -> Integers:
    """The identities that could be among the best `count`."""
    count += SPARE_IDENTITIES
    images = count * IMAGES_PER_IDENTITY
    while True:
        nearest = pool.identities[scanned.rows[highest(scanned.cosines, images)]]
        distinct = list(dict.fromkeys(nearest.tolist()))
        if len(distinct) >= count or images >= len(scanned.rows):
            return np.array(distinct[:count], np.int64)
        images *= 8


def score_identities(pool: Pool, scanned: Scanned, wanted: Integers) -> Candidates:
    """Those of the wanted identities that have a scanned row."""
    identities = pool.identities[scanned.rows]
    places = np.flatnonzero(np.isin(identities, wanted))
    places = places[np.lexsort((-scanned.cosines[places], identities[places]))]
    distinct, firsts, owners = np.unique(identities[places], return_index=True, return_inverse=True)
    ranks = np.arange(len(places)) - firsts[owners]
    is_near = ranks < IMAGES_AVERAGED
    near, slots = places[is_near], (owners[is_near], ranks[is_near])

    cosines = np.zeros((len(distinct), IMAGES_AVERAGED), np.float32)
    vectors = np.zeros((*cosines.shape, pool.vectors.shape[1]), np.float32)
    cosines[slots] = scanned.cosines[near]
    vectors[slots] = pool.vectors[scanned.rows[near]]
    products = vectors @ vectors.transpose(0, 2, 1)  # (identities, images, images)
    squared_lengths = products.cumsum(1).cumsum(2).diagonal(axis1=1, axis2=2)
    scores = (cosines.cumsum(1) / np.sqrt(squared_lengths.clip(1e-6))).max(1).clip(-1, 1)
    order = np.argsort(-scores, kind="stable")
    return Candidates(distinct[order], scores[order], scanned.rows[places[firsts]][order])


def best_identities(pool: Pool, scanned: Scanned, count: int) -> Candidates:
    """At least `count` of them, if the gallery has so many."""
    return score_identities(pool, scanned, shortlist(pool, scanned, count))
