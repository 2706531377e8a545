"""The upright box around each kind of shape. A shape that makes no sense is a `ValueError`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from nearkin.data.boxes import Box

Point = tuple[float, float]

_MOST_OVERHANG = 1.0  # of the image's side: any further out, and the numbers are not shares


def number(value: Any) -> float:
    """From a number or its text, which may have a decimal comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        parsed = math.nan
    if not abs(parsed) < 1e30:  # boxes are kept as float32
        raise ValueError(f"{value!r} is not a number")
    return parsed


def sized(values: Sequence[Any]) -> Box:
    """From x, y, width and height."""
    if not isinstance(values, list | tuple) or len(values) != 4:
        raise ValueError(f"the box {values} is not four numbers")
    x, y, width, height = map(number, values)
    if width < 0 or height < 0:
        raise ValueError(f"the box {values} has a negative side")
    return x, y, width, height


def around(points: Iterable[Sequence[Any]]) -> Box:
    pairs = [(number(x), number(y)) for x, y in points]
    if not pairs:
        raise ValueError("a shape has no points")
    xs, ys = zip(*pairs, strict=True)
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def paired(values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """From x1, y1, x2, y2 …"""
    if len(values) % 2:
        raise ValueError("a shape has an odd count of coordinates")
    return list(zip(values[::2], values[1::2], strict=True))


def centred(x: Any, y: Any, width: Any, height: Any) -> Box:
    x, y, width, height = sized((x, y, width, height))
    return x - width / 2, y - height / 2, width, height


def turned(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """Clockwise as the image shows, about the pivot or else the box's centre."""
    if not degrees:
        return box
    left, top, width, height = box
    pivot_x, pivot_y = pivot or (left + width / 2, top + height / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [
        (x - pivot_x, y - pivot_y) for x in (left, left + width) for y in (top, top + height)
    ]
    return around((pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets)


def ellipse(x: Any, y: Any, radius_x: Any, radius_y: Any, degrees: float = 0) -> Box:
    first, second = number(radius_x), number(radius_y)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(first * cos, second * sin), math.hypot(first * sin, second * cos)
    return centred(x, y, 2 * width, 2 * height)


def joined(boxes: Iterable[Box]) -> Box:
    return around(corner for x, y, w, h in boxes for corner in ((x, y), (x + w, y + h)))


def as_shares(box: Box, width: float = 1, height: float = 1) -> Box:
    """Cut to the image, since a box with any number above 1 would be taken as pixels."""
    x, y, w, h = box
    edges = x / width, y / height, (x + w) / width, (y + h) / height
    if min(edges) < -_MOST_OVERHANG or max(edges) > 1 + _MOST_OVERHANG:
        raise ValueError("a box that should be in shares of the image's sides lies far outside it")
    left, top, right, bottom = (min(1.0, max(0.0, edge)) for edge in edges)
    return left, top, right - left, bottom - top
