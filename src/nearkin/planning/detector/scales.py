"""The scale at which a detector sees its frames, chosen from the size of their things."""

import math

import numpy as np

from nearkin.data.images.resizing import Size
from nearkin.detection.framing import Framing
from nearkin.errors import require
from nearkin.models.backbones.base import Backbone, fit_to_patches
from nearkin.planning.detector.data import FrameData
from nearkin.settings.request import Request

_STRIDE = 32  # of a CNN's coarsest map
_TYPICAL_SIDE = 72  # pixels that a thing needs; more only cost time
_SMALL_SIDE = 20  # the smallest tenth of them get this many
_MOST_ENLARGED = 2
_LEAST_FRAME_SIDE = 192
_VIEW_SIDES = (160, 384)
_ROOM = 1.3  # around the largest things, in a view and in the tiles' overlap


def resolve_scales(request: Request, data: FrameData, backbone: Backbone) -> tuple[Framing, Size]:
    """The framing, and the size of the views that train."""
    side = _default_side(data)
    area = math.prod(request.resolve("size", (side, side)))
    tile = request.resolve("tile")
    zooms = np.sqrt(area / data.frame_sizes.prod(axis=1))
    most_zoom = round(max(1.0, float(np.median(zooms))), 3)
    zooms = zooms.clip(max=most_zoom)
    width, height = (
        np.median(data.frame_sizes * zooms[:, None], axis=0).round().astype(int).tolist()
    )

    if backbone.patch_size or backbone.preprocessing.is_size_fixed:
        require(
            max(width, height) <= tile,
            f"{backbone.name} takes one size of image, and these frames need {width} × {height} "
            "pixels. Choose a convolutional --backbone, which can tile them, or a smaller --size.",
        )
        size = backbone.preprocessing.size
        if backbone.patch_size:
            size = fit_to_patches((height, width), backbone.patch_size)
        return Framing(area, size=size, tile=max(size)), size

    largest = _ROOM * np.quantile(data.thing_sizes.max(axis=1) * zooms, 0.95)
    view = min(np.clip(largest, *_VIEW_SIDES), max(width, height, 2 * _STRIDE))
    view = _STRIDE * math.ceil(view / _STRIDE)
    overlap = min(math.ceil(max(largest, 2 * _STRIDE)), tile // 2)
    close_up = math.ceil(np.median(data.thing_sizes.prod(axis=1) * zooms**2))
    return Framing(area, most_zoom, _STRIDE, tile, overlap, close_up=close_up), (view, view)


def _default_side(data: FrameData) -> int:
    """Of a square with as many pixels as a scaled frame."""
    frame_sides = np.sqrt(data.frame_sizes.prod(axis=1))
    shares = np.sqrt(data.thing_sizes.prod(axis=1)) / frame_sides
    own = np.median(frame_sides)
    for_typical = min(own, max(_LEAST_FRAME_SIDE, _TYPICAL_SIDE / np.median(shares)))
    for_small = min(_MOST_ENLARGED * own, _SMALL_SIDE / np.quantile(shares, 0.1))
    return int(np.clip(round(max(for_typical, for_small)), 2 * _STRIDE, 8192))
