"""The named rules that resize images for a model."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nearkin.data.images.decoding import open_image
from nearkin.data.images.in_memory import ImageLike
from nearkin.data.images.viewing import as_viewed
from nearkin.data.storage.retries import retried

Size = tuple[int, int]  # height, width
Pixels = NDArray[np.uint8]

# The share of each side that a rule keeps. Model files name their rule, so none may ever change.
RESIZE_RULES = {"stretch": 1.0, "center-80": 0.8}


@retried
def load_pixels(source: ImageLike, size: Size, rule: str = "stretch") -> Pixels:
    """(height, width, 3) by a resize rule. A file and its PIL image give the same pixels."""
    with open_image(source) as image:
        return _resize(as_viewed(image), size, RESIZE_RULES[rule])


@retried
def load_pixels_quickly(source: ImageLike, size: Size) -> Pixels:
    """Nearly "stretch", but large JPEGs decode at reduced scale. Not for inference."""
    with open_image(source, max(size)) as image:
        return _resize(as_viewed(image), size, 1.0)


@retried
def load_thumbnail(source: ImageLike, side: int) -> Image.Image:
    """An upright, cropped RGB image that fits a square, without the original's metadata."""
    with open_image(source, side) as image:
        small = as_viewed(image).copy()  # it may be the user's own image
    small.thumbnail((side, side), Image.Resampling.LANCZOS)
    small.info.clear()
    return small


def _resize(image: Image.Image, size: Size, kept: float) -> Pixels:
    low, high = (1 - kept) / 2, (1 + kept) / 2
    box = (low * image.width, low * image.height, high * image.width, high * image.height)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box))
