"""Groups of waiting photos that seem to show one thing, so that one answer serves them all.

Each photo joins the group that it is most like, or starts one. Earlier photos never move, so a case
does not change under a person's eyes, and a new photo costs one row of cosines.
"""

import numpy as np

from nearkin.galleries.backend import Integers, Vectors, View
from nearkin.galleries.deciding.calibration import Calibration
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import SAME_PHOTO
from nearkin.galleries.deciding.tails import among_more, merit_reached_by
from nearkin.kernels.spans import spans

LARGEST_GROUP = 24  # photos, which a person can take in at a glance

_STRANGERS_REACHING = 0.3  # the bar; a person checks each group, so it is far below that for a name
_PHOTOS_AT_A_TIME = 256


def least_cosine(calibration: Calibration, enrolled: int, waiting: int) -> float:
    """For a photo to join a group. Each further photo is another chance of a look-alike."""
    if calibration.scores is None:
        return calibration.threshold or SAME_PHOTO
    table = among_more(calibration.scores, waiting / max(1, enrolled))
    return float(np.tanh(merit_reached_by(table, _STRANGERS_REACHING)))


class Grouping:
    """Of one model's vectors. A group is known by the id of the photo that started it."""

    def __init__(self, dim: int) -> None:
        self._ids = self._groups = NO_IDS
        self._vectors = np.empty((0, dim), np.float32)

    def of(self, view: View, ids: Integers, bar: float) -> Integers:
        """The group of each of these photos. Any others are forgotten."""
        if not (stays := np.isin(self._ids, ids)).all():
            self._ids, self._groups = self._ids[stays], self._groups[stays]
            self._vectors = self._vectors[stays]
        if len(new := ids[~np.isin(ids, self._ids)]):
            self._take_in(new, view.vectors(new), bar)
        order = self._ids.argsort()
        return self._groups[order[np.searchsorted(self._ids, ids, sorter=order)]]

    def _take_in(self, ids: Integers, vectors: Vectors, bar: float) -> None:
        first = len(self._ids)
        earlier, places = np.unique(self._groups, return_inverse=True)
        names, places = earlier.tolist(), np.append(places, np.zeros(len(ids), np.int64))
        sizes = np.bincount(places[:first], minlength=len(names) + len(ids))
        self._ids = np.concatenate([self._ids, ids])
        self._vectors = np.concatenate([self._vectors, vectors])
        for span in spans(len(ids), _PHOTOS_AT_A_TIME):
            block = vectors[span] @ self._vectors[: first + span.stop].T
            for row, cosines in enumerate(block, first + span.start):
                places[row] = _best_group(cosines[:row], places[:row], sizes[: len(names)], bar)
                if places[row] == len(names):
                    names.append(self._ids[row])
                sizes[places[row]] += 1
        self._groups = np.array(names)[places]


def _best_group(cosines: Vectors, places: Integers, sizes: Integers, bar: float) -> int:
    """By the mean cosine with its photos. `len(sizes)` stands for a new one."""
    means = np.where(sizes < LARGEST_GROUP, np.bincount(places, cosines) / sizes, -np.inf)
    return int(np.append(means, bar).argmax())
