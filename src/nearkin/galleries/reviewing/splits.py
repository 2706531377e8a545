"""Identities that seem to be enrolled under two labels.

Two labels are split if their means are each other's nearest, lie much nearer than the next few do,
and their images are about as like the other's as like their own. The constants were chosen on cows
of the training set, some of which were given a second label for half of their days.
"""

from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import Integers, Mask, Vectors, View
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import CROWD
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.reviewing.notes import read_notes
from nearkin.kernels.spans import spans

MOST_IMAGES, MOST_LABELS = 200_000, 20_000  # of a gallery that is looked through

# The least lead and likeness. Bursts lower the likeness, so a wide lead needs less of it.
_BARS = ((0.5, 0.95), (0.75, 0.8))
_IDENTITIES_AT_A_TIME = 256


class Split(NamedTuple):
    """The ids of both labels' images. The one that was enrolled first comes first."""

    first: Integers
    second: Integers


class SplitFinder:
    """Of one model's vectors. It looks again only at the identities whose images have changed."""

    def __init__(self, dim: int) -> None:
        self._token = ""
        self._ids = self._owners = self._identities = self._sizes = NO_IDS
        self._sums = np.empty((0, dim), np.float32)
        self._pairs = NO_IDS.reshape(0, 2)  # identities

    def find(self, view: View) -> list[Split]:
        """Without those that a person has found to differ."""
        if view.state.images > MOST_IMAGES or view.state.labels > MOST_LABELS:
            return []
        if view.state.token != self._token:
            self._judge(self._catch_up(view))
            self._token = view.state.token
        members = ([self._ids[self._owners == each] for each in pair] for pair in self._pairs)
        splits = (Split(*sorted(pair, key=np.min)) for pair in members)
        return [split for split in splits if not _is_dismissed(view, split)]

    def _catch_up(self, view: View) -> Mask:
        """Returns which identities have changed."""
        ids = view.ids()
        owners = view.identities(ids)
        _, old, new = np.intersect1d(self._ids, ids, assume_unique=True, return_indices=True)
        is_same = self._owners[old] == owners[new]
        changed = np.union1d(np.delete(self._owners, old[is_same]), np.delete(owners, new[is_same]))
        identities, sizes = np.unique(owners, return_counts=True)
        is_changed = np.isin(identities, changed)
        sums = np.zeros((len(identities), self._sums.shape[1]), np.float32)
        sums[~is_changed] = self._sums[~np.isin(self._identities, changed)]
        for rows in in_chunks(np.flatnonzero(np.isin(owners, changed))):
            places = np.searchsorted(identities, owners[rows])
            for place, vector in zip(places, view.vectors(ids[rows]), strict=True):
                sums[place] += vector
        self._ids, self._owners = ids, owners
        self._identities, self._sizes, self._sums = identities, sizes, sums
        return is_changed

    def _judge(self, is_changed: Mask) -> None:
        """The changed identities, and those of the pairs found before."""
        rows = np.flatnonzero(is_changed | np.isin(self._identities, self._pairs))
        if len(self._identities) < 2 or not len(rows):
            self._pairs = self._pairs[:0]
            return
        means = self._sums / np.linalg.norm(self._sums, axis=1, keepdims=True).clip(1e-9)
        nearest, cosines, crowds = _neighbours(means, rows)
        is_near = _lead(cosines, crowds) >= _BARS[0][0]
        rows, nearest = rows[is_near], nearest[is_near]
        cosines, crowds = cosines[is_near], crowds[is_near]
        back, _, other_crowds = _neighbours(means, nearest)
        lead = _lead(cosines, np.maximum(crowds, other_crowds))
        likeness = self._likeness(rows, nearest)
        passes = np.any([(lead >= bar[0]) & (likeness >= bar[1]) for bar in _BARS], axis=0)
        pairs = np.stack([rows, nearest], 1)[passes & (back == rows)]
        self._pairs = self._identities[np.unique(np.sort(pairs), axis=0)]

    def _likeness(self, first: Integers, second: Integers) -> Vectors:
        """The mean cosine across two identities, as a share of that within them."""
        sums, sizes = self._sums, self._sizes
        within = (np.vecdot(sums, sums) - sizes) / (sizes * (sizes - 1)).clip(1)
        within[sizes == 1] = np.median(within[sizes > 1]) if (sizes > 1).any() else 1
        across = np.vecdot(sums[first], sums[second]) / (sizes[first] * sizes[second])
        likeness: Vectors = across / np.sqrt((within[first] * within[second]).clip(1e-6))
        return likeness


def _neighbours(means: Vectors, rows: Integers) -> tuple[Integers, Vectors, Vectors]:
    """Each row's nearest other, their cosine, and the mean cosine with the next few."""
    nearest, best = np.empty_like(rows), np.zeros((len(rows), 1 + CROWD), np.float32)
    for span in spans(len(rows), _IDENTITIES_AT_A_TIME):
        cosines = means[rows[span]] @ means.T
        own = np.arange(len(cosines))
        cosines[own, rows[span]] = -np.inf
        nearest[span] = cosines.argmax(1)
        for rank in range(min(1 + CROWD, len(means) - 1)):
            columns = cosines.argmax(1)
            best[span, rank], cosines[own, columns] = cosines[own, columns], -np.inf
    return nearest, best[:, 0], best[:, 1:].mean(1)


def _lead(cosines: Vectors, crowds: Vectors) -> Vectors:
    """0 if the nearest is no nearer than the crowd, and 1 if it is a copy."""
    lead: Vectors = (cosines - crowds) / (1 - crowds).clip(1e-6)
    return lead


def _is_dismissed(view: View, split: Split) -> bool:
    ids = np.concatenate(split)
    noted = ids[view.has("note", ids)]
    for number, note in zip(noted, read_notes(view, noted), strict=True):
        others = split.second if number in split.first else split.first
        if np.isin(note.differs_from or [], others).any():
            return True
    return False
