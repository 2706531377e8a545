"""The few frames of a track that its answer comes from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nearkin.data.boxes import Box, corners_in, whole_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.video import Frame
from nearkin.data.images.viewing import cut_out
from nearkin.detection.tracking.appearance import Vectors

MOST_VIEWS = 5  # the largest sighting that a gallery's decision is fitted for

_MOST_SHOTS = 8
_FIRST_SECONDS = 0.1
_LONGEST_SIDE = 768  # of a crop that is kept
_LEAST_QUALITY = 0.5  # beside that of the best view


class Shot(NamedTuple):
    frame: int
    box: Box
    quality: float
    crop: Image.Image


class View(NamedTuple):
    """A shot whose crop has been described, and has gone to the disk."""

    frame: int
    box: Box
    quality: float
    crop: StoredImage
    vector: Vectors


class Shots:
    """The best crop of each stretch of time. The stretches double, so that they stay few."""

    def __init__(self) -> None:
        self.best: dict[int, Shot] = {}
        self._seconds = _FIRST_SECONDS
        self._start: float | None = None

    def offer(self, frame: Frame, image: Image.Image, box: Box, quality: float) -> None:
        if self._start is None:
            self._start = frame.seconds
        stretch = int((frame.seconds - self._start) / self._seconds)
        if stretch in self.best and self.best[stretch].quality >= quality:
            return
        box = whole_pixels(box)
        crop = cut_out(image, corners_in(box, image.size))
        crop.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        self.best[stretch] = Shot(frame.number, box, quality, crop)
        while len(self.best) > _MOST_SHOTS:
            worst_first = sorted(self.best.items(), key=lambda item: item[1].quality)
            self.best = {stretch // 2: shot for stretch, shot in worst_first}
            self._seconds *= 2


def best_and_varied(views: Sequence[View]) -> list[View]:
    """The best, and then each time the one that is best and least like those before it."""
    chosen = [max(views, key=lambda view: view.quality)]
    least = _LEAST_QUALITY * chosen[0].quality
    others = [view for view in views if view is not chosen[0] and view.quality >= least]
    while others and len(chosen) < MOST_VIEWS:
        vectors = np.stack([view.vector for view in chosen])
        worth = [view.quality * (1 - (vectors @ view.vector).max()) for view in others]
        chosen.append(others.pop(int(np.argmax(worth))))
    return chosen
