"""From an upright image to its boxes, whatever runs the network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from nearkin.data.images.resizing import Pixels
from nearkin.detection.detections import (
    Boxes,
    Detections,
    Scores,
    areas,
    shared_areas,
    without_repeats,
)
from nearkin.detection.framing import Framing, Window

WEAKEST_SCORE = 0.02  # as a threshold, it gives every box that is worth ranking
MOST_THINGS = 1000  # in one frame

_MOST_IOU = 0.6  # boxes that overlap more show one thing
_SURE = 0.6  # the least score of a close-up
_GREY = 128
_SMALLEST_SIDE = 2  # in pixels; a box of one would be read as shares of the image


class Detector(ABC):
    """Finds things, without saying which they are. Several threads may use it at once.

    Attributes:
        threshold: the score from which a box counts.
    """

    framing: Framing
    threshold: float

    def detect(
        self, images: Iterable[Image.Image], *, threshold: float | None = None
    ) -> list[Detections]:
        """The things in each image.

        Args:
            images: upright, as `as_viewed` gives them. No orientation tag is applied here.
            threshold: in place of the detector's own. A lower one adds weaker boxes, and changes
                none of the others.
        """
        least = self.threshold if threshold is None else threshold
        return [self.detect_scaled(self.framing.scaled(i), i.size, least) for i in images]

    def detect_scaled(self, pixels: Pixels, size: tuple[int, int], threshold: float) -> Detections:
        """For a frame that `framing` has scaled, from this width and height."""
        height, width, _ = pixels.shape
        windows = self.framing.tiles(height, width)
        least = min(threshold, self.threshold)
        found = _joined([self._in_tile(pixels, window, least) for window in windows])
        found = self._with_close_up(pixels, found).scoring_at_least(threshold)
        zoom = np.array([size[0] / width, size[1] / height] * 2, np.float32)
        found = Detections(_inside(found.boxes * zoom, size), found.scores)
        found = found.take(found.boxes[:, 2:].min(axis=1) >= _SMALLEST_SIDE)
        return without_repeats(found, _MOST_IOU, MOST_THINGS)

    @abstractmethod
    def onnx_content(self) -> bytes:
        """The whole detector as one ONNX file, which `read_detector` opens."""

    @abstractmethod
    def propose(self, pixels: Pixels) -> tuple[Boxes, Scores]:
        """The network's boxes for one tile, uint8 (height, width, 3), in its pixels."""

    def _in_tile(self, pixels: Pixels, window: Window, threshold: float) -> Detections:
        """A box near an edge that cuts the frame is left to the tile that has all of its thing."""
        left, top, right, bottom = window
        tile = np.ascontiguousarray(pixels[top:bottom, left:right])
        found = Detections(*self.propose(tile)).scoring_at_least(threshold)
        boxes = found.boxes + np.array([left, top, 0, 0], np.float32)
        height, width, _ = pixels.shape
        starts, ends = np.array([left, top]), np.array([right, bottom])
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        margin = 0.4 * self.framing.overlap  # under a half, so that every centre has a tile
        is_past_start = (starts == 0) | (centres >= starts + margin)
        is_before_end = (ends == (width, height)) | (centres <= ends - margin)
        return Detections(boxes, found.scores).take((is_past_start & is_before_end).all(axis=1))

    def _with_close_up(self, pixels: Pixels, found: Detections) -> Detections:
        """A thing that fills the frame is too large for the network, which finds parts of it.

        So it looks again at a small copy. A large box from that replaces less sure ones within it.
        """
        framing, counted = self.framing, found.scoring_at_least(self.threshold)
        if framing.close_up is None or not counted:
            return found
        small = Framing(framing.close_up, multiple=framing.multiple).scaled(Image.fromarray(pixels))
        border = framing.multiple // 2
        margins = (border, border), (border, border), (0, 0)
        boxes, scores = self.propose(np.pad(small, margins, constant_values=_GREY))
        surest = [scores.argmax()]
        zoom = np.tile(np.divide(pixels.shape[1::-1], small.shape[1::-1], dtype=np.float32), 2)
        box = boxes[surest] - np.array([border, border, 0, 0], np.float32)
        whole = Detections(box * zoom, scores[surest])
        is_sure = whole.scores[0] >= max(counted.scores.mean(), _SURE)
        if not is_sure or whole.boxes[0, 2:].max() <= framing.overlap:
            return found
        is_part = shared_areas(found.boxes, whole.boxes)[:, 0] > areas(found.boxes) / 2
        return _joined([whole, found.take(~is_part)])


def _joined(parts: Sequence[Detections]) -> Detections:
    boxes = np.concatenate([part.boxes for part in parts])
    return Detections(boxes, np.concatenate([part.scores for part in parts]))


def _inside(boxes: Boxes, size: tuple[int, int]) -> Boxes:
    limit = np.array(size, np.float32)
    starts = boxes[:, :2].clip(0, limit)
    ends = (boxes[:, :2] + boxes[:, 2:]).clip(0, limit)
    return np.concatenate([starts, ends - starts], axis=1)
