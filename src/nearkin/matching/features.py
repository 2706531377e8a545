"""Small bright and dark marks in an image, each described by the gradients around it.

The descriptor is upright RootSIFT. The points are not SIFT's, which shuns lines and gives each
blob its own size: here stripes count, and every point has one of a few sizes relative to the image.

Galleries and `embed` folders hold these numbers, so new ones must go on matching the old.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nearkin.clustering.inverted import unit
from nearkin.matching.filters import Floats, band, blur, eighths_of_a_turn, filter_down, is_extreme

Places = NDArray[np.integer]

SIDES = (400, 320, 256, 205, 164, 131, 105, 84, 67, 54)  # square roots of areas, in pixels
DECODED_SIDE = 800  # enough for the finest level, in shapes up to 4 to 1
DESCRIPTOR_WIDTH = 128

_LEVELS = 3
_MOST_ENLARGEMENT = 1.6
_POINTS_PER_PIXEL_OF_SIDE = 1.5
_MARK_BLURS = (1.3, 2.1)  # a mark is a peak of the difference of these two
_LEAST_CONTRAST = 0.3  # grey levels
_CENTER_SPREAD = 0.25  # of the width and height
_GRADIENT_BLUR = 0.8
_DIRECTIONS = 8
_BIN_OFFSETS = np.array([-6, -2, 2, 6])
_BIN_WEIGHTS = (1.0, 2.0, 3.0, 4.0, 3.0, 2.0, 1.0)
_LARGEST_ENTRY = 0.2  # of a unit descriptor, so that one hard shadow does not fill it
_BYTE_SCALE = 512
_BYTE_STEP = 10  # entries are seldom above 150, so four bits hold one
_STORED_POINT = np.dtype([("place", "<f2", 2), ("nibbles", "u1", DESCRIPTOR_WIDTH // 2)])


class Features(NamedTuple):
    """The details of one image.

    Attributes:
        points: (n, 2) of x and y, in units of the square root of the image's area.
        descriptors: (n, 128).
    """

    points: NDArray[np.float16]
    descriptors: NDArray[np.uint8]

    def to_bytes(self) -> bytes:
        """68 bytes a point."""
        stored = np.empty(len(self.points), _STORED_POINT)
        low, high = np.hsplit(self.descriptors // _BYTE_STEP, 2)
        stored["place"], stored["nibbles"] = self.points, low | high << 4
        return stored.tobytes()

    @staticmethod
    def from_bytes(content: bytes) -> "Features":
        stored = np.frombuffer(content, _STORED_POINT)
        steps = np.hstack([stored["nibbles"] & 15, stored["nibbles"] >> 4])
        return Features(stored["place"].copy(), steps * np.uint8(_BYTE_STEP))


def find_features(image: Image.Image) -> Features:
    """Up to about 1,500 details of an upright image. A blank image has none."""
    grey = image.convert("L")
    largest = max(SIDES[-_LEVELS], _MOST_ENLARGEMENT * side_of(grey.size))
    sides = [side for side in SIDES if side <= largest][:_LEVELS]
    points, descriptors = zip(*(_features_at(grey, side) for side in sides), strict=True)
    return Features(np.concatenate(points), np.concatenate(descriptors))


def side_of(size: tuple[int, int]) -> float:
    """The unit of `Features.points`, in pixels of an image of this width and height."""
    return math.sqrt(size[0] * size[1])


def as_descriptors(units: Floats) -> NDArray[np.uint8]:
    """Unit rows, rounded to what is stored."""
    steps: NDArray[np.uint8] = (units * (_BYTE_SCALE / _BYTE_STEP) + 0.5).clip(0, 15).astype("u1")
    return steps * np.uint8(_BYTE_STEP)


def _features_at(grey: Image.Image, side: int) -> Features:
    scale = side / side_of(grey.size)
    width, height = (max(2, round(length * scale)) for length in grey.size)
    pixels = np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    rows, columns = _find_marks(pixels, round(side * _POINTS_PER_PIXEL_OF_SIDE))
    points = (np.stack([columns, rows], axis=1) + 0.5) / side
    histograms = _histograms_around(_gradients_by_direction(pixels), rows, columns)
    clipped = unit(histograms).clip(0, _LARGEST_ENTRY)
    return Features(points.astype(np.float16), as_descriptors(unit(np.sqrt(clipped))))


def _find_marks(pixels: Floats, count: int) -> tuple[Places, Places]:
    """The rows and columns of the clearest peaks and pits, favouring the middle of the image."""
    fine, coarse = (blur(pixels, deviation) for deviation in _MARK_BLURS)
    contrast = fine - coarse
    height, width = pixels.shape
    is_mark = is_extreme(contrast) & (np.abs(contrast) > _LEAST_CONTRAST)
    rows, columns = np.divmod(np.flatnonzero(is_mark), width)
    off_center = np.hypot(rows / height - 0.5, columns / width - 0.5) / _CENTER_SPREAD
    merit = np.log(np.abs(contrast[rows, columns])) - off_center**2
    best = np.argsort(-merit, kind="stable")[:count]
    return rows[best], columns[best]


def _gradients_by_direction(pixels: Floats) -> Floats:
    """(height + 6, width + 6, directions), with a blank border as wide as half a bin's window."""
    down, across = map(np.asarray, np.gradient(blur(pixels, _GRADIENT_BLUR)))
    strength = np.sqrt(down * down + across * across)
    direction = eighths_of_a_turn(down, across)
    lower = np.floor(direction)
    to_upper = strength * (direction - lower)  # a gradient is shared by the two nearest directions
    lower = lower.astype(np.int32)

    border = len(_BIN_WEIGHTS) // 2
    height, width = (length + 2 * border for length in pixels.shape)
    gradients = np.zeros(height * width * _DIRECTIONS, np.float32)
    starts = np.arange(0, len(gradients), _DIRECTIONS).reshape(height, width)
    starts = starts[border:-border, border:-border]
    gradients[starts + (lower & (_DIRECTIONS - 1))] = strength - to_upper
    gradients[starts + ((lower + 1) & (_DIRECTIONS - 1))] = to_upper
    return gradients.reshape(height, width, _DIRECTIONS)


def _histograms_around(gradients: Floats, rows: Places, columns: Places) -> Floats:
    """(points, 128): the gradients summed in the windows of a 4 × 4 grid around each point."""
    window = len(_BIN_WEIGHTS)
    summed_down = filter_down(gradients.reshape(len(gradients), -1), _BIN_WEIGHTS)
    height, padded_width = len(summed_down), gradients.shape[1]
    grid_rows = (rows[:, None, None] + _BIN_OFFSETS[:, None]).clip(0, height - 1)
    grid_columns = (columns[:, None, None] + _BIN_OFFSETS).clip(0, padded_width - window)
    # The sums across are needed at these few places only.
    places = (grid_rows * padded_width + grid_columns).ravel()
    strips = np.lib.stride_tricks.sliding_window_view(summed_down.ravel(), window * _DIRECTIONS)
    across = np.kron(band(_BIN_WEIGHTS, 1).T, np.eye(_DIRECTIONS, dtype=np.float32))
    histograms: Floats = strips[::_DIRECTIONS][places] @ across
    return histograms.reshape(len(rows), DESCRIPTOR_WIDTH)
