"""What a thing looks like, as a unit vector."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Vectors = NDArray[np.float32]

_SIDE = 12
_LEVELS = np.linspace(0, 255, 5, dtype=np.float32)  # of each channel
_BELL = np.hanning(_SIDE + 2)[1:-1].astype(np.float32)
_WEIGHTS = (np.outer(_BELL, _BELL) / _BELL.sum() ** 2).ravel()  # a box's corners show the ground


class Appearance(NamedTuple):
    """Attributes:
    describe: gives a unit row for each crop.
    least_similarity: the cosine from which two crops may show one thing.
    """

    describe: Callable[[Sequence[Image.Image]], Vectors]
    least_similarity: float


def colours_of(crops: Sequence[Image.Image]) -> Vectors:
    """The square roots of colour histograms, so that a cosine says how far two overlap."""
    small = [np.asarray(crop.resize((_SIDE, _SIDE), Image.Resampling.BOX)) for crop in crops]
    pixels = np.array(small, np.float32).reshape(len(crops), _SIDE**2, 3)
    # A value is shared between its two nearest levels, so that a change of light moves it slowly.
    shares = (1 - np.abs(pixels[..., None] - _LEVELS) / _LEVELS[1]).clip(0)
    red, green, blue = shares.transpose(2, 0, 3, 1)  # each (crops, levels, pixels)
    both = (red[:, :, None] * green[:, None]).reshape(len(crops), len(_LEVELS) ** 2, _SIDE**2)
    counts = (both * _WEIGHTS) @ blue.transpose(0, 2, 1)
    colours: Vectors = np.sqrt(counts.reshape(len(crops), len(_LEVELS) ** 3))
    return colours


COLOURS = Appearance(colours_of, 0.95)
