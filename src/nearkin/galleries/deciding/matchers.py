"""Matching a photo's details with a gallery's, and what they say of each identity."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from nearkin.galleries.backend import NO_ID, Integers, Mask, Vectors, View
from nearkin.galleries.deciding.details import ImageDetails
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import Reals
from nearkin.matching.evidence import evidence_from
from nearkin.matching.features import Features
from nearkin.matching.filters import Floats
from nearkin.matching.index import SHORTLIST, DetailIndex, Match

_NOMINATED = 6  # identities that a photo's details put forward
_NEAREST_READ = 8 * SHORTLIST  # so that enough remain when an identity is hidden


class Hidden(NamedTuple):
    """What a photo must not see: some images, and perhaps all of an identity's."""

    ids: Integers = NO_IDS
    identity: int | None = None

    def covers(self, ids: Integers, identities: Integers) -> Mask:
        return np.asarray(np.isin(ids, self.ids) | (identities == self.identity))


class Matches(NamedTuple):
    """The images that share details with a photo, the strongest first. See `Match`."""

    ids: Integers = NO_IDS
    identities: Integers = NO_IDS
    strengths: Reals = np.empty(0)
    pairs: Sequence[Floats] = ()

    @staticmethod
    def of(found: Sequence[Match], ids: Integers, identities: Integers) -> "Matches":
        rows = np.array([match.row for match in found], np.int64)
        strengths = np.array([match.strength for match in found])
        return Matches(ids[rows], identities[rows], strengths, [match.pairs for match in found])

    def within(self, is_kept: Mask) -> "Matches":
        pairs = list(compress(self.pairs, is_kept))
        return Matches(self.ids[is_kept], self.identities[is_kept], self.strengths[is_kept], pairs)

    def evidence_for(self, identities: Integers) -> Reals:
        """An identity's images add up."""
        return evidence_from((identities[:, None] == self.identities) @ self.strengths)

    def nominees(self) -> Integers:
        """The places of each best identity's strongest match."""
        distinct, firsts = np.unique(self.identities, return_index=True)
        return firsts[np.argsort(-self.evidence_for(distinct), kind="stable")[:_NOMINATED]]


class Matcher(Protocol):
    def __call__(self, photo: Features, vector: Vectors, hidden: Sequence[Hidden]) -> list[Matches]:
        """What the photo finds with each of those things hidden."""


class IndexMatcher(NamedTuple):
    """With all images at once. `ids` and `identities` are those of the index's images."""

    details: DetailIndex
    ids: Integers
    identities: Integers

    def __call__(self, photo: Features, vector: Vectors, hidden: Sequence[Hidden]) -> list[Matches]:
        lookup = self.details.look_up(photo)
        unseen = (np.flatnonzero(each.covers(self.ids, self.identities)) for each in hidden)
        found = (self.details.matches(lookup, rows) for rows in unseen)
        return [Matches.of(each, self.ids, self.identities) for each in found]


class ShortlistMatcher(NamedTuple):
    """With the images that are nearest by cosine, for a gallery too large for one index."""

    view: View

    def __call__(self, photo: Features, vector: Vectors, hidden: Sequence[Hidden]) -> list[Matches]:
        ids = self.view.nearest(vector[None], _NEAREST_READ).ids[0]
        ids = ids[ids != NO_ID]
        identities = self.view.identities(ids)
        seen = (np.flatnonzero(~each.covers(ids, identities))[:SHORTLIST] for each in hidden)
        return [self._match(photo, ids[rows], identities[rows]) for rows in seen]

    def _match(self, photo: Features, ids: Integers, identities: Integers) -> Matches:
        if not len(ids):
            return Matches()
        index = DetailIndex.build(list(ImageDetails(self.view).of(ids)))
        return Matches.of(index.matches(index.look_up(photo)), ids, identities)
