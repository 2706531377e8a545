"""Opening image files by their content."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin, TiffImagePlugin

from nearkin.data.images.in_memory import ImageLike, box_of, content_of, name_of
from nearkin.data.images.viewing import cropped, is_costly
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, needs_extra
from nearkin.progress import log

MOST_PIXELS = 400_000_000  # twice what the largest phone cameras take
MOST_COSTLY_PIXELS = 100_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
# Pillow's decoders let all of these out of a damaged file.
_FAULTS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError)
_MOST_ANIMATIONS_NAMED = 20

_animations: set[str] = set()  # those that have been warned of


class Unreadable(InputError):
    """One image cannot be decoded. `reason` does not repeat its name."""

    reason = ""


@contextmanager
def open_image(source: ImageLike, side: int | None = None) -> Iterator[Image.Image]:
    """Open an image, and turn a failure to decode it within the block into `Unreadable`.

    An image with a box comes upright and cropped. With `side`, a large JPEG is decoded at a
    reduced scale that leaves at least that many pixels each way.
    """
    with open_animation(source) as image:
        if getattr(image, "fp", None) and not image.tell():  # or the user has chosen a frame
            _warn_if_animated(image, name_of(source, ""))
        if (box := box_of(source)) is not None:
            yield cropped(image, box, side)
            return
        if side is not None:
            image.draft("RGB", (side, side))
        yield image


@contextmanager
def open_animation(source: ImageLike) -> Iterator[Image.Image]:
    """`open_image` for those who want all of its frames, and no box."""
    try:
        with _opened(source) as image:
            yield image
    except (*_FAULTS, struct.error, Image.DecompressionBombError) as error:
        if is_passing(error):
            raise
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise unreadable(name_of(source, "that was given"), reason) from error


def is_animation(image: Image.Image) -> bool:
    """The further pictures in a phone's JPEG or HEIC file are previews and depth maps."""
    return image.format not in ("MPO", "HEIF") and bool(getattr(image, "is_animated", False))


def _warn_if_animated(image: Image.Image, name: str) -> None:
    if len(_animations) >= _MOST_ANIMATIONS_NAMED or name in _animations:
        return
    with suppress(*_FAULTS, struct.error):  # its first frame may well be whole
        if is_animation(image):
            _animations.add(name)
            is_last = len(_animations) == _MOST_ANIMATIONS_NAMED
            log.warning(
                f"{name or 'An image'} has several frames, and only the first is used. `identify` "
                "and `detect` read them all." + (" No more such are named." if is_last else "")
            )


def unreadable(name: str, reason: str, kind: str = "image") -> Unreadable:
    failure = Unreadable(f"Cannot read the {kind} {name}: {reason}. Replace or remove it.")
    failure.reason = reason
    return failure


@contextmanager
def _opened(source: ImageLike) -> Iterator[Image.Image]:
    content = content_of(source)
    if isinstance(content, Image.Image):
        yield content
        return
    with content as file:
        opener = _find_opener(file.read(64))
        file.seek(0)
        with opener(file, "") as image:
            limit = MOST_COSTLY_PIXELS if is_costly(image) else MOST_PIXELS
            if image.width * image.height > limit:
                size = f"{image.width:,} × {image.height:,}"
                raise ValueError(f"its {size} pixels exceed the limit of {limit:,}")
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                _make_room(image)
            yield image


def _make_room(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow applies its own limit to a TIFF as it allocates the pixels, so that is done here."""
    if image.width * image.height > (Image.MAX_IMAGE_PIXELS or MOST_PIXELS):
        stored = image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
        image.im = Image.new(image.mode, stored, None).im


def starts_like_an_image(start: bytes) -> bool:
    with suppress(ValueError):
        return bool(_find_opener(start[:64]))
    return False


def has_image_content(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return starts_like_an_image(file.read(64))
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
    # Editors leave megabytes of history in one chunk. Pillow's limit for all of them still holds.
    PngImagePlugin.MAX_TEXT_CHUNK = max(
        PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    )
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return {name: Image.OPEN[name] for name in _FORMATS if name in Image.OPEN}
