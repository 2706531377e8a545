"""The boxes that were found in one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearkin.data.boxes import Box

Boxes = NDArray[np.float32]  # (boxes, 4) of x, y, width and height
Scores = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Detections:
    """The things in one image, surest first.

    Attributes:
        boxes: (things, 4) of x, y, width and height, in pixels of the upright image and inside it.
        scores: (things,), from 0 to 1.
    """

    boxes: Boxes
    scores: Scores

    def __len__(self) -> int:
        return len(self.scores)

    def box(self, index: int) -> Box:
        """To a tenth of a pixel, as tables and answers give it."""
        x, y, width, height = (round(side, 1) for side in self.boxes[index].tolist())
        return x, y, width, height

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows])

    def scoring_at_least(self, threshold: float) -> "Detections":
        return self.take(self.scores >= threshold)


def areas(boxes: Boxes) -> Scores:
    return boxes[:, 2] * boxes[:, 3]


def shared_areas(first: Boxes, second: Boxes) -> Scores:
    """(first, second)"""
    starts = np.maximum(first[:, None, :2], second[:, :2])
    ends = np.minimum((first[:, :2] + first[:, 2:])[:, None], second[:, :2] + second[:, 2:])
    sides: Boxes = (ends - starts).clip(0)
    return sides[..., 0] * sides[..., 1]


def ious(first: Boxes, second: Boxes) -> Scores:
    """Intersection over union: (first, second)."""
    shared = shared_areas(first, second)
    union = areas(first)[:, None] + areas(second) - shared
    result: Scores = shared / union.clip(1e-9)
    return result


def without_repeats(found: Detections, most_iou: float, most: int) -> Detections:
    """Non-maximum suppression: the surest `most` boxes that overlap no surer one by more."""
    waiting = np.argsort(-found.scores, kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) < most:
        kept.append(waiting[0])
        waiting = waiting[1:]
        waiting = waiting[ious(found.boxes[kept[-1:]], found.boxes[waiting])[0] <= most_iou]
    return found.take(np.array(kept, np.intp))
