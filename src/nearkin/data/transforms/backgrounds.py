"""Cutting a boxed thing out of its background, and making other backgrounds for it.

A model that has seen its things on one table learns the table too. The new backgrounds are made
from scraps of the training frames, so they need no other data.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Corners = tuple[int, int, int, int]  # left, top, right and bottom

_SURROUND = 0.1  # of a box's side: where the background's colours are sampled
_CORE = 0.2  # this far inside the box, those of the thing are
_COLOUR_BITS = 4
_LEAST_COVER = 0.35  # a smaller outline is probably a thing that matches its background
_SCRAP_SIDE = 32
_MOST_PATCHES = 90


def cut_out(image: Image.Image, corners: Corners) -> Image.Image:
    """A box of an RGB image as RGBA, clear from the edge inwards wherever it looks like background.

    That is a colour which is commoner around the box than at its core.
    """
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    across, down = (2 + round(_SURROUND * side) for side in (width, height))
    x, y = min(across, left), min(down, top)
    reach = min(image.width, right + across), min(image.height, bottom + down)
    colours = _colour_bins(image.crop((left - x, top - y, *reach)))
    is_around = np.ones(colours.shape, bool)
    is_around[y : y + height, x : x + width] = False
    inside = colours[y : y + height, x : x + width]
    in_x, in_y = int(_CORE * width), int(_CORE * height)
    core = inside[in_y : height - in_y, in_x : width - in_x]
    is_of_thing = _colour_shares(core) >= _colour_shares(colours[is_around])
    speckled = Image.fromarray(is_of_thing[inside].astype(np.uint8) * 255)
    outline = _filled(np.asarray(speckled.filter(ImageFilter.BoxBlur(2))) > 160)
    thing = image.crop(corners)
    if outline.mean() < _LEAST_COVER:
        return thing.convert("RGBA")
    mask = Image.fromarray(outline.astype(np.uint8) * 255)
    thing.putalpha(mask.filter(ImageFilter.BoxBlur(0.5)))
    return thing


def scrap_of(
    image: Image.Image, within: Corners, side: float, random: np.random.Generator
) -> Image.Image:
    """A square of up to this side from somewhere in a region, as a texture for `clutter`."""
    left, top, right, bottom = within
    side = min(side * random.uniform(0.4, 1), right - left, bottom - top)
    x = left + random.random() * (right - left - side)
    y = top + random.random() * (bottom - top - side)
    square = (x, y, x + side, y + side)
    return image.resize((_SCRAP_SIDE, _SCRAP_SIDE), Image.Resampling.BILINEAR, square)


def clutter(
    size: tuple[int, int], scraps: Sequence[Image.Image], random: np.random.Generator
) -> Image.Image:
    """An image of (width, height): one scrap, under none to many patches of others."""

    def scrap(width: int, height: int) -> Image.Image:
        chosen = scraps[int(random.integers(len(scraps)))]
        return chosen.resize((width, height), Image.Resampling.BILINEAR)

    ground = scrap(*size)
    count = max(0, int(random.integers(-_MOST_PATCHES // 5, _MOST_PATCHES)))
    sides = np.exp(random.uniform(np.log(0.04), np.log(0.4), (count, 2))) * size + 1
    places = random.random((count, 2)) * size - sides / 2
    for (width, height), (x, y) in zip(sides.astype(int), places.astype(int), strict=True):
        ground.paste(scrap(width, height), (x, y))
    gains = random.uniform(0.4, 1.3) * random.uniform(0.8, 1.2, 3)
    mixing = np.zeros((3, 4))  # each channel comes from a random one, at its own gain
    mixing[range(3), random.permutation(3)] = gains
    return ground.convert("RGB", tuple(mixing.flatten()))


def _colour_bins(image: Image.Image) -> NDArray[np.intp]:
    red, green, blue = (np.asarray(image) >> (8 - _COLOUR_BITS)).astype(np.intp).transpose(2, 0, 1)
    bins: NDArray[np.intp] = (red << _COLOUR_BITS | green) << _COLOUR_BITS | blue
    return bins


def _colour_shares(bins: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.bincount(bins.flatten(), minlength=1 << 3 * _COLOUR_BITS) / max(1, bins.size)


def _filled(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """With every pixel that has some of the mask on all four sides."""
    filled = np.ones_like(mask)
    for axis in (0, 1):
        filled &= np.logical_or.accumulate(mask, axis)
        filled &= np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
    return filled
