"""Small bright and dark marks in an image, each described by the gradients around it.

The descriptor is upright RootSIFT. The points are not SIFT's, which shuns lines and gives each
blob its own size: here stripes count, and every point has one of a few sizes relative to the image.

Stored indexes hold these numbers. After changing them, raise `index_file.FORMAT_VERSION` and
refuse older files.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from nearkin.kernels.tiles import unit_rows

Floats = NDArray[np.float32]

SIDES = (400, 320, 256, 205, 164, 131, 105, 84, 67, 54)  # square roots of areas, in pixels
DESCRIPTOR_WIDTH = 128

_LEVELS = 3
_MOST_ENLARGEMENT = 1.6
_POINTS_PER_PIXEL_OF_SIDE = 1.5
_MARK_BLURS = (1.3, 2.1)  # a mark is a peak of the difference of these two
_PEAK_WINDOW = 5
_LEAST_CONTRAST = 0.3  # grey levels
_CENTER_SPREAD = 0.25  # of the width and height
_GRADIENT_BLUR = 0.8
_DIRECTIONS = 8
_BIN_OFFSETS = torch.tensor([-6, -2, 2, 6])
_BIN_WEIGHTS = torch.tensor([1.0, 2, 3, 4, 3, 2, 1])
_LARGEST_ENTRY = 0.2  # of a unit descriptor, so that one hard shadow does not fill it
_BYTE_SCALE = 512


class Features(NamedTuple):
    """The details of one image.

    Attributes:
        points: (n, 2) of x and y, in units of the square root of the image's area.
        descriptors: (n, 128) of uint8.
    """

    points: Tensor
    descriptors: Tensor


def find_features(image: Image.Image) -> Features:
    """Up to about 1,500 details of an upright image. A blank image has none."""
    grey = image.convert("L")
    largest = max(SIDES[-_LEVELS], _MOST_ENLARGEMENT * side_of(grey.size))
    sides = [side for side in SIDES if side <= largest][:_LEVELS]
    points, descriptors = zip(*(_features_at(grey, side) for side in sides), strict=True)
    return Features(torch.cat(points), torch.cat(descriptors))


def side_of(size: tuple[int, int]) -> float:
    """The unit of `Features.points`, in pixels of an image of this width and height."""
    return math.sqrt(size[0] * size[1])


def _features_at(grey: Image.Image, side: int) -> Features:
    scale = side / side_of(grey.size)
    width, height = (max(2, round(length * scale)) for length in grey.size)
    pixels = np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    rows, columns = _find_marks(pixels, round(side * _POINTS_PER_PIXEL_OF_SIDE))
    points = (torch.stack([columns, rows], dim=1) + 0.5) / side
    return Features(points, _describe(_gradient_histograms(pixels), rows, columns))


def _find_marks(pixels: Floats, count: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of the clearest peaks and pits, favouring the middle of the image."""
    fine, coarse = (ndimage.gaussian_filter(pixels, blur, truncate=3) for blur in _MARK_BLURS)
    contrast = fine - coarse
    is_peak = contrast == ndimage.maximum_filter(contrast, _PEAK_WINDOW)
    is_pit = contrast == ndimage.minimum_filter(contrast, _PEAK_WINDOW)
    rows, columns = np.nonzero((is_peak | is_pit) & (np.abs(contrast) > _LEAST_CONTRAST))
    height, width = pixels.shape
    off_center = np.hypot(rows / height - 0.5, columns / width - 0.5) / _CENTER_SPREAD
    merit = np.log(np.abs(contrast[rows, columns])) - off_center**2
    best = np.argsort(-merit, kind="stable")[:count]
    return torch.from_numpy(rows[best]), torch.from_numpy(columns[best])


def _gradient_histograms(pixels: Floats) -> Tensor:
    """(height, width, directions): how much gradient points each way near each pixel."""
    smooth = ndimage.gaussian_filter(pixels, _GRADIENT_BLUR, truncate=3)
    down, across = (torch.from_numpy(slope)[..., None] for slope in np.gradient(smooth))
    strength = torch.hypot(down, across)
    direction = torch.atan2(down, across) * (_DIRECTIONS / math.tau)
    lower = direction.floor()
    to_upper = strength * (direction - lower)  # a gradient is shared by the two nearest directions
    histograms = torch.zeros(*pixels.shape, _DIRECTIONS)
    histograms.scatter_(2, lower.long() % _DIRECTIONS, strength - to_upper)
    histograms.scatter_(2, (lower.long() + 1) % _DIRECTIONS, to_upper)
    window = torch.outer(_BIN_WEIGHTS, _BIN_WEIGHTS).repeat(_DIRECTIONS, 1, 1, 1)
    maps = histograms[None].permute(0, 3, 1, 2)
    return functional.conv2d(maps, window, padding="same", groups=_DIRECTIONS)[0].permute(1, 2, 0)


def _describe(histograms: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(points, 128): the histograms on a 4 × 4 grid around each point."""
    height, width, _ = histograms.shape
    grid_rows = (rows[:, None, None] + _BIN_OFFSETS[:, None]).clamp(0, height - 1)
    grid_columns = (columns[:, None, None] + _BIN_OFFSETS).clamp(0, width - 1)
    clipped = unit_rows(histograms[grid_rows, grid_columns].flatten(1)).clamp(0, _LARGEST_ENTRY)
    return (unit_rows(clipped.sqrt()) * _BYTE_SCALE).round().clamp_max(255).byte()
