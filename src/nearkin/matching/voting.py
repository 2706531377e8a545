"""Each point of a query votes for the gallery's points that are nearest to it.

A vote grows with a neighbour's lead over the last one found, so that a detail which many images
have counts for little (McCann and Lowe's local naive Bayes nearest neighbour).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.matching.features import Places
from nearkin.matching.filters import Floats
from nearkin.matching.hamming import Hits
from nearkin.matching.lists import ranks_in_runs

_RESCORED = 32  # hits of a point
_NEIGHBORS = 10
_UNIT = 0.6  # missed neighbours widen the leads, and stored weights are for exact ones
_POINTS_AT_A_TIME = 64  # so that their hits stay in the processor's cache


class Votes(NamedTuple):
    """The highest first: the query's point, the gallery's point, and how much."""

    points: Places
    rows: Places
    amounts: Floats


def vote(hits: Hits, queries: Floats, codes: NDArray[np.int8], owners: NDArray[np.int32]) -> Votes:
    """A point votes once for an image, with its nearest neighbour there."""
    starts = np.searchsorted(hits.points, np.arange(len(queries) + 1))
    counts = np.diff(starts)
    asking = np.flatnonzero(counts)
    counts = counts[asking, None]
    ranks = np.arange(_RESCORED)
    rows = hits.rows[starts[asking, None] + np.minimum(ranks, counts - 1)]  # (asking, rescored)
    cosines = _products(queries[asking], codes, rows)
    cosines[ranks >= counts] = -np.inf
    last = np.take_along_axis(np.sort(cosines), -np.minimum(counts, _NEIGHBORS), axis=1)

    leads = (cosines - last).ravel()
    places = np.flatnonzero(leads > 0)
    places = places[np.argsort(-leads[places])]
    points, found = asking[places // _RESCORED], rows.ravel()[places]
    ballots = owners[found] * np.int64(len(queries)) + points
    keys = np.sort(ballots * len(leads) + np.arange(len(places)))  # quicker than `argsort`
    in_order, numbers = np.divmod(keys, len(leads))
    firsts = np.sort(numbers[ranks_in_runs(in_order) == 0])
    return Votes(points[firsts], found[firsts], _UNIT * leads[places[firsts]] ** 2)


def _products(queries: Floats, codes: NDArray[np.int8], rows: Places) -> Floats:
    products = np.empty(rows.shape, np.float32)
    for start in range(0, len(rows), _POINTS_AT_A_TIME):
        part = slice(start, start + _POINTS_AT_A_TIME)
        near = codes.take(rows[part], axis=0).astype(np.float32)
        np.matmul(near, queries[part, :, None], out=products[part, :, None])
    return products
