"""Decoding images as a viewer shows them, and the named rules that resize them for a model."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from nearkin.errors import InputError
from nearkin.files import PathLike

Size = tuple[int, int]  # height, width
Pixels = NDArray[np.uint8]
ImageLike = PathLike | Image.Image

# The share of each side that a rule keeps. Model files name their rule, so none may ever change.
RESIZE_RULES = {"stretch": 1.0, "center-80": 0.8}


def load_pixels(source: ImageLike, size: Size, rule: str = "stretch") -> Pixels:
    """(height, width, 3) by a resize rule. A file and its PIL image give the same pixels."""
    with open_image(source) as image:
        return _resize(as_viewed(image), size, RESIZE_RULES[rule])


def load_pixels_quickly(source: PathLike, size: Size) -> Pixels:
    """Nearly "stretch", but large JPEGs decode at reduced scale. Not for inference."""
    with open_image(source) as image:
        image.draft("RGB", (max(size), max(size)))
        return _resize(as_viewed(image), size, 1.0)


@contextmanager
def open_image(source: ImageLike) -> Iterator[Image.Image]:
    """Open an image, and turn a failure to decode it within the block into `InputError`."""
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with Image.open(source) as image:
                yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read the image {source}: {reason}. Replace or remove it."
        ) from error


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit greys to white instead of scaling them.
        deep = np.asarray(image)
        grey = (deep.clip(0, 65535) >> 8).astype(np.uint8)
        grey[deep == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _resize(image: Image.Image, size: Size, kept: float) -> Pixels:
    low, high = (1 - kept) / 2, (1 + kept) / 2
    box = (low * image.width, low * image.height, high * image.width, high * image.height)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box))
