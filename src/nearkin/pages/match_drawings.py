"""A query beside a result, with lines between their matched points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.images.sources import StoredImage
from nearkin.matching.features import side_of
from nearkin.matching.filters import Floats
from nearkin.pages.cards import Picture, picture_of, shortened
from nearkin.retrieval.searching import Result

DRAWN_RESULTS = 2  # for each query
CARDS_PER_DRAWING = 8  # what one costs in bytes

_SIDE = 300
_MOST_BYTES = 22_000
_GAP = 8
_MOST_LINES = 20


class Drawing(NamedTuple):
    """`pictures` have their x and y. `lines` (x1, y1, x2, y2) join the strongest of the points."""

    rank: int
    name: str
    width: int
    height: int
    pictures: list[tuple[Picture, int, int]]
    lines: list[list[float]]
    points: int


def draw_matches(query: StoredImage, gallery: Catalog, results: Sequence[Result]) -> list[Drawing]:
    """For those of the first results that have matched points, and whose images are still there."""
    left = picture_of(query, _SIDE, _MOST_BYTES)
    drawings = []
    for rank, result in enumerate(results[:DRAWN_RESULTS], 1):
        right = picture_of(gallery.image(result.row), _SIDE, _MOST_BYTES)
        if left and right and len(result.pairs):
            name = shortened(gallery.labels[result.row] or gallery.paths[result.row])
            drawings.append(_side_by_side(rank, name, left, right, result.pairs))
    return drawings


def _side_by_side(rank: int, name: str, left: Picture, right: Picture, pairs: Floats) -> Drawing:
    left, right = _enlarged(left), _enlarged(right)
    height = max(left.height, right.height)
    placed = [
        (left, _SIDE - left.width, (height - left.height) // 2),
        (right, _SIDE + _GAP, (height - right.height) // 2),
    ]
    ends = [
        points * side_of((picture.width, picture.height)) + (x, y)
        for points, (picture, x, y) in zip(np.hsplit(pairs[:_MOST_LINES], 2), placed, strict=True)
    ]
    lines = np.hstack(ends).round(1).tolist()
    return Drawing(rank, name, 2 * _SIDE + _GAP, height, placed, lines, len(pairs))


def _enlarged(picture: Picture) -> Picture:
    """A small image is shown as large as the others."""
    scale = _SIDE / max(picture.width, picture.height)
    return Picture(picture.url, round(picture.width * scale), round(picture.height * scale))
