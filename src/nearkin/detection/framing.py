"""How a frame is scaled for a detector, and cut into tiles if it is still large."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from nearkin.data.images.resizing import Pixels, Size

Window = tuple[int, int, int, int]  # left, top, right and bottom


@dataclass(frozen=True)
class Framing:
    """Detector files store these fields, so their meaning may never change.

    Attributes:
        area: a frame is scaled to about so many pixels, and keeps its shape.
        most_zoom: but it is never enlarged by more than this.
        multiple: of which the network wants each side to be one.
        tile: the longest side that the network sees at once.
        overlap: what neighbouring tiles share at least, which is room for the largest thing.
        size: the one (height, width) that the network takes, if it takes no other.
        most_sides: of the shorter and the longer side, for a model that was published with those.
        close_up: the area at which one thing that fills the frame has its usual size; or None.
    """

    area: int
    most_zoom: float = 1.0
    multiple: int = 1
    tile: int = 2048
    overlap: int = 0
    size: Size | None = None
    most_sides: tuple[int, int] | None = None
    close_up: int | None = None

    def scaled_size(self, width: int, height: int) -> Size:
        """(height, width)"""
        if self.size is not None:
            return self.size
        zoom = min(math.sqrt(self.area / (width * height)), self.most_zoom)
        if self.most_sides is not None:
            shorter, longer = self.most_sides
            zoom = min(zoom, shorter / min(width, height), longer / max(width, height))
        return self._rounded(height * zoom), self._rounded(width * zoom)

    def scaled(self, image: Image.Image) -> Pixels:
        height, width = self.scaled_size(*image.size)
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return np.asarray(rgb.resize((width, height), Image.Resampling.BILINEAR))

    def tiles(self, height: int, width: int) -> list[Window]:
        """Windows of one size that cover a scaled frame."""
        spans = itertools.product(self._spans(height), self._spans(width))
        return [(left, top, right, bottom) for (top, bottom), (left, right) in spans]

    def _rounded(self, side: float) -> int:
        return max(1, round(side / self.multiple)) * self.multiple

    def _spans(self, side: int) -> list[tuple[int, int]]:
        if side <= self.tile:
            return [(0, side)]
        count = math.ceil((side - self.overlap) / (self.tile - self.overlap))
        least = self.overlap + (side - self.overlap) / count
        length = math.ceil(least / self.multiple) * self.multiple
        starts = np.linspace(0, side - length, count).round().astype(int).tolist()
        return [(start, start + length) for start in starts]
