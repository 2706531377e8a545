"""Turning an opened image into what a viewer shows."""

import io
import math
import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

from nearkin.data.boxes import Box, corners_in

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ON_ITS_SIDE = (5, 6, 7, 8)
_DEPTHS = (8, 12, 16)  # bits that cameras put in a wider sample
_ROWS_PER_STRIP = 512
_OVERSHOOT = 0.1  # resampling leaves a few values a little outside their range
_DARKEST_WHITE = 64
_NO_DATA = 1e30  # maps mark gaps with the extremes of float32


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent over white. It may be `image` itself."""
    image.load()  # a TIFF turns itself as it loads
    # Pillow's `exif_transpose` also writes the tags again, and fails on any that is mistyped.
    if (turn := _TURNS.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):
        image = _eight_bit_grey(image)
    elif image.mode == "F":
        image = _float_grey(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # without a usable profile, the plain formula will do
            screen = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
                or image
            )
    if image.has_transparency_data:
        return _over_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def cropped(image: Image.Image, box: Box, side: int | None) -> Image.Image:
    """The box of the viewed image. With `side`, it is decoded at no more than the scale needed."""
    width, height = upright_size(image)
    left, top, right, bottom = corners_in(box, (width, height))
    if side is not None:
        # Twice the side, or rounding to coarse pixels would move the edges visibly.
        scale = 2 * side / min(right - left, bottom - top)
        image.draft("RGB", (math.ceil(scale * image.width), math.ceil(scale * image.height)))
    viewed = as_viewed(image)
    shrunk = viewed.width / width
    return cut_out(viewed, [round(edge * shrunk) for edge in (left, top, right, bottom)])


def cut_out(viewed: Image.Image, corners: Sequence[int]) -> Image.Image:
    """Unlike `crop`, this has no pixel limit, and copies no orientation to be applied again."""
    left, top, right, bottom = corners
    crop = Image.new("RGB", (right - left, bottom - top))
    crop.paste(viewed, (-left, -top))
    return crop


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height, without decoding."""
    is_turned = _orientation(image) in _ON_ITS_SIDE and image.format != "TIFF"
    return (image.height, image.width) if is_turned else image.size


def is_costly(image: Image.Image) -> bool:
    """Whether viewing the image takes several copies of its pixels."""
    return image.has_transparency_data or image.mode.startswith(("I", "F"))


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # viewers ignore damaged tags too
        return 1


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys to white instead of scaling them."""
    deep = np.asarray(image)
    brightest = int(deep.max())
    depth = next((bits for bits in _DEPTHS if brightest < 2**bits), brightest.bit_length())
    grey = (deep.clip(0) >> (depth - 8)).astype(np.uint8)
    grey[deep == image.info.get("transparency", -1)] = 255
    return Image.fromarray(grey)


def _float_grey(image: Image.Image) -> Image.Image:
    """From 0 to 1 or to 255 if its values fit that, or else from the lowest to the highest."""
    values = np.asarray(image)
    known = np.isfinite(values) & (np.abs(values) < _NO_DATA)
    low, high = values.min(where=known, initial=np.inf), values.max(where=known, initial=-np.inf)
    white = 1 if high <= 1 + _OVERSHOOT else 255
    fits = -_OVERSHOOT * white <= low and high <= (1 + _OVERSHOOT) * white
    if low >= high or (fits and (white == 1 or high > _DARKEST_WHITE)):
        low, high = np.float32(0), np.float32(white)
    grey = np.where(known, values, low)
    grey -= low
    grey *= np.float32(255 / float(high - low))
    return Image.fromarray(grey.clip(0, 255, out=grey).astype(np.uint8))


def _over_white(image: Image.Image) -> Image.Image:
    """In strips, as the whole at once would take four more copies."""
    flat = Image.new("RGB", image.size)
    for top in range(0, image.height, _ROWS_PER_STRIP):
        strip = image.crop((0, top, image.width, min(top + _ROWS_PER_STRIP, image.height)))
        white = Image.new("RGBA", strip.size, "white")
        flat.paste(Image.alpha_composite(white, strip.convert("RGBA")), (0, top))
    return flat
