"""Measuring found boxes against true ones by COCO's rules, and choosing a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearkin.detection.detections import Boxes, Detections, Scores, areas, ious, shared_areas

LEAST_IOU = 0.5
FALSE, IGNORED = -1, -2

_THRESHOLDS = np.arange(5, 91) / 100
_NEARLY_BEST = 0.01  # of F1


@dataclass(frozen=True, eq=False)
class Matches:
    """One frame's boxes beside its things.

    Attributes:
        owners: for each found box, the index of its thing, or FALSE, or IGNORED.
    """

    found: Detections
    things: Boxes
    owners: NDArray[np.intp]

    @staticmethod
    def of(found: Detections, things: Boxes, ignored: Boxes | None = None) -> "Matches":
        """Surest first, a box takes the free thing that it overlaps most."""
        owners = np.full(len(found), FALSE)
        if ignored is not None:
            shares = shared_areas(found.boxes, ignored) / areas(found.boxes)[:, None]
            owners[(shares >= LEAST_IOU).any(axis=1)] = IGNORED
        overlaps = ious(found.boxes, things)
        for row, of_box in enumerate(overlaps):
            if of_box.max(initial=0) >= LEAST_IOU:
                owners[row] = of_box.argmax()
                overlaps[:, owners[row]] = 0
        return Matches(found, things, owners)

    def scoring_at_least(self, threshold: float) -> "Matches":
        kept = self.found.scores >= threshold
        return Matches(self.found.take(kept), self.things, self.owners[kept])

    @property
    def missed(self) -> Boxes:
        return np.delete(self.things, self.owners[self.owners >= 0], axis=0)

    @property
    def false(self) -> Detections:
        return self.found.take(self.owners == FALSE)


def average_precision(frames: Sequence[Matches]) -> float:
    """AP50: the best precision that is reached at each of 101 recalls, averaged."""
    _, is_right = _ranked(frames)
    right = np.cumsum(is_right)
    precisions = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
    places = np.searchsorted(right / _count_things(frames), np.linspace(0, 1, 101))
    return float(np.append(precisions, 0)[places].mean())


def choose_threshold(frames: Sequence[Matches]) -> float:
    """A low one among those with nearly the best F1.

    Scores fall in new surroundings. And a missed thing is lost, while a false box is only unknown.
    """
    scores, is_right = _ranked(frames)
    counts = np.searchsorted(-scores, -_THRESHOLDS, side="right")
    right = np.append(0, np.cumsum(is_right))[counts]
    f1 = 2 * right / (counts + _count_things(frames))
    return float(np.quantile(_THRESHOLDS[f1 >= f1.max() - _NEARLY_BEST], 0.25, method="lower"))


def _ranked(frames: Sequence[Matches]) -> tuple[Scores, NDArray[np.bool_]]:
    scores = np.concatenate([frame.found.scores for frame in frames])
    owners = np.concatenate([frame.owners for frame in frames])
    order = np.argsort(-scores, kind="stable")
    order = order[owners[order] != IGNORED]
    return scores[order], owners[order] >= 0


def _count_things(frames: Sequence[Matches]) -> int:
    return sum(len(frame.things) for frame in frames)
