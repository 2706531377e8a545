"""A look at a few images, to choose the settings that were left on "auto"."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.resizing import Pixels, Size, load_pixels_quickly
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.viewing import upright_size
from nearkin.data.storage.retries import retried
from nearkin.errors import require

if TYPE_CHECKING:
    from nearkin.data.catalog import Catalog

_SAMPLED_IMAGES = 96
_SIDE = 96
_DISTINCT = 0.2  # from the ground's colour, where black to white is 1
_EVEN = 0.06
_LEAST_EVEN_SHARE = 0.6  # of the ground; about 0.25 in photos of animals, and 0.99 in handwriting
_TALL = 1.9  # height over width; phones' 16:9 portraits stay below it


class ImageStatistics(NamedTuple):
    typical_size: Size
    augment: str
    reason: str


def image_statistics(catalog: "Catalog") -> ImageStatistics:
    """The images' median size, and the augmentation preset that suits them."""
    sizes, small = [], []
    for stored in map(catalog.image, catalog.spread(_SAMPLED_IMAGES)):
        with suppress(Unreadable):  # training lists it later
            size, pixels = _look_at(stored)
            sizes.append(size)
            small.append(pixels)
    require(small, f"None of the images that were looked at can be read, such as {stored.name}.")
    height, width = (int(side) for side in np.median(sizes, axis=0))
    images = np.stack(small) / 255

    is_plain = np.mean([_has_plain_ground(image) for image in images]) > 0.5
    if is_plain and np.mean([_is_line_art(image) for image in images]) > 0.5:
        augment, reason = "drawings", "they are strokes on a plain ground, so flips are off"
    elif height >= _TALL * width:
        augment, reason = "people", "they are tall crops, like those of people"
    elif is_plain and _lie_at_any_angle(images):
        augment, reason = "any-rotation", "they show objects on a plain ground at every angle"
    else:
        augment, reason = "photos", "they look like ordinary photos"
    return ImageStatistics((height, width), augment, reason)


@retried
def _look_at(stored: StoredImage) -> tuple[Size, Pixels]:
    with open_image(stored) as image:
        width, height = upright_size(image)
        return (height, width), load_pixels_quickly(image, (_SIDE, _SIDE))


def _foreground(image: NDArray[np.float64]) -> NDArray[np.bool_]:
    """(side, side): the pixels that differ from the border's colour."""
    return _distance_from_ground(image) > _DISTINCT


def _distance_from_ground(image: NDArray[np.float64]) -> NDArray[np.float64]:
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    distances: NDArray[np.float64] = np.abs(image - np.median(border, axis=0)).max(-1)
    return distances


def _has_plain_ground(image: NDArray[np.float64]) -> bool:
    """Grass, sand and dusk are of about one colour too, but they are mottled."""
    distances = _distance_from_ground(image)
    return bool((distances < _EVEN).sum() > _LEAST_EVEN_SHARE * (distances <= _DISTINCT).sum())


def _is_line_art(image: NDArray[np.float64]) -> bool:
    """Little ink, and most of it near the edge of a stroke."""
    ink = _foreground(image)
    windows = np.lib.stride_tricks.sliding_window_view(ink, (9, 9))
    return bool(0 < ink.mean() < 0.35 and windows.all((2, 3)).sum() < 0.2 * ink.sum())


def _lie_at_any_angle(images: NDArray[np.float64]) -> bool:
    """Whether most images show one long object, and its axis has no preferred direction."""
    directions = []
    for mask in map(_foreground, images):
        if mask.mean() < 0.02 or mask[[0, -1]].mean() + mask[:, [0, -1]].mean() > 0.1:
            continue
        (short, long), axes = np.linalg.eigh(np.cov(np.nonzero(mask)))
        if long > 1.5 * short:
            directions.append(np.arctan2(*axes[:, 1]))
    # Four times the angle makes upright and level objects point the same way.
    agreement = abs(np.exp(4j * np.array(directions)).sum()) / max(1, len(directions))
    return len(directions) >= max(24, len(images) / 2) and agreement < 0.3
