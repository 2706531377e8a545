"""Images as Python programs hold them: paths, bytes, arrays, tensors and PIL images."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nearkin.data.boxes import Box
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.storage.locations import open_file
from nearkin.errors import InputError, require
from nearkin.files import PathLike
from nearkin.forks import ThreadLock

ImageLike = PathLike | bytes | NDArray[Any] | Image.Image | StoredImage

_BYTES = bytes | bytearray | memoryview
_CHANNELS = (1, 3, 4)
_ROUNDING = 1e-3  # resizing in floats can overshoot a little


def is_image(value: object) -> bool:
    """Whether a value is one image. An array of four axes is a batch of them."""
    if isinstance(value, str | os.PathLike | _BYTES | Image.Image | StoredImage):
        return True
    return hasattr(value, "__array__") and getattr(value, "ndim", 0) in (2, 3)


def check_image(argument: str, value: object) -> None:
    require(
        is_image(value),
        f"{argument} must be an image: a path, the bytes of a file, an array or a PIL image; "
        f"got {type(value).__name__}.",
    )


def content_of(image: Any, argument: str = "The image") -> Content:
    """Any kind of image as a source would give it."""
    check_image(argument, image)
    if isinstance(image, StoredImage):
        return image.open()
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, _BYTES):
        return io.BytesIO(image)
    if isinstance(image, str | os.PathLike):
        return open_file(Path(image))
    return _from_array(image, argument)


def box_of(image: object) -> Box | None:
    """The box that an image is cropped to, also when a list holds it."""
    if not isinstance(image, StoredImage):
        return None
    if image.box is None and isinstance(image.source, ListSource):
        return box_of(image.source.images[image.position])
    return image.box


def name_of(image: object, otherwise: str) -> str:
    if isinstance(image, StoredImage):
        return image.name
    return str(image) if isinstance(image, str | os.PathLike) else otherwise


def _from_array(values: Any, argument: str) -> Image.Image:
    is_tensor = hasattr(values, "detach")
    array = np.asarray(values.detach().cpu() if is_tensor else values)
    if array.ndim == 3:
        fits_first = array.shape[0] in _CHANNELS
        fits_last = array.shape[2] in _CHANNELS
        require(
            fits_first or fits_last,
            f"{argument} has the shape {array.shape}, and an image has 1, 3 or 4 channels.",
        )
        if fits_first and (is_tensor or not fits_last):  # PyTorch puts the channels first
            array = array.transpose(1, 2, 0)
        if array.shape[2] == 1:
            array = array[..., 0]
    require(array.size, f"{argument} has no pixels.")
    return Image.fromarray(np.ascontiguousarray(_as_bytes(array, argument)))


def _as_bytes(array: NDArray[Any], argument: str) -> NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8)
    if array.dtype.kind in "fb" and array.min() >= -_ROUNDING and array.max() <= 1 + _ROUNDING:
        return np.asarray(np.rint(array * 255.0).clip(0, 255), np.uint8)
    raise InputError(
        f"{argument} must hold whole numbers from 0 to 255, or floats from 0 to 1. Leave out any "
        "Normalize transform: the model normalises images itself."
    )


class ListSource:
    """Images of any kind, from a list that the user passed as `argument`."""

    def __init__(self, images: Sequence[object], argument: str) -> None:
        self.images = list(images)
        self._decoding = ThreadLock()
        for index, image in enumerate(self.images):
            check_image(f"{argument}[{index}]", image)
            if hasattr(image, "ndim"):  # a wrong array is the caller's mistake, not a bad file
                self.images[index] = _from_array(image, f"{argument}[{index}]")

    def __len__(self) -> int:
        return len(self.images)

    def __reduce__(self) -> tuple[Any, ...]:
        return ListSource, (self.images, "images")

    def open(self, index: int) -> Content:
        image = self.images[index]
        if isinstance(image, Image.Image):
            with self._decoding:  # PIL decodes lazily, and an image may be listed twice
                image.load()
        return content_of(image)

    def size(self, index: int) -> int:
        return 0
