"""Opening image files by their content, and decoding them as a viewer shows them."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

from nearkin.data.images.in_memory import ImageLike, content_of, name_of
from nearkin.errors import InputError, needs_extra

MOST_PIXELS = 400_000_000  # twice what the largest phone cameras take

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
# Pillow's decoders let all of these out of a damaged file.
_FAULTS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError)


class Unreadable(InputError):
    """One image cannot be decoded. `reason` does not repeat its name."""

    reason = ""


@contextmanager
def open_image(source: ImageLike) -> Iterator[Image.Image]:
    """Open an image, and turn a failure to decode it within the block into `Unreadable`."""
    try:
        content = content_of(source)
        if isinstance(content, Image.Image):
            yield content
            return
        with content as file:
            opener = _find_opener(file.read(64))
            file.seek(0)
            with opener(file, "") as image:
                if image.width * image.height > MOST_PIXELS:
                    size = f"{image.width:,} × {image.height:,}"
                    raise ValueError(f"its {size} pixels exceed the limit of {MOST_PIXELS:,}")
                yield image
    except (*_FAULTS, struct.error, Image.DecompressionBombError) as error:
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        name = name_of(source, "that was given")
        failure = Unreadable(f"Cannot read the image {name}: {reason}. Replace or remove it.")
        failure.reason = reason
        raise failure from error


def has_image_content(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_find_opener(file.read(64)))
    return False


def _find_opener(start: bytes) -> Callable[..., Any]:
    """As `Image.open` does, whose own pixel limit is lower and can only be changed globally."""
    for name, (opener, accepts) in _decoders().items():
        if accepts(start) is True and (name != "AVIF" or b"avi" in start):  # HEIC can pass for it
            return opener
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS:
        raise ValueError(needs_extra("HEIC", "heic"))
    raise ValueError("it is not an image in a known format" if start else "the file is empty")


@cache
def _decoders() -> dict[str, tuple[Callable[..., Any], Any]]:
    Image.init()
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return {name: Image.OPEN[name] for name in _FORMATS if name in Image.OPEN}


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit greys to white instead of scaling them.
        deep = np.asarray(image)
        grey = (deep.clip(0, 65535) >> 8).astype(np.uint8)
        grey[deep == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    elif image.mode == "F" and np.nanmax(np.asarray(image)) <= 1:
        image = image.point(lambda value: value * 255)  # Pillow takes floats as from 0 to 255
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # without a usable profile, the plain formula will do
            screen = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
                or image
            )
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
