"""Boxes as [x, y, width, height] in the upright image, and their text in tables."""

import math
import re
from array import array

import numpy as np
from numpy.typing import NDArray

Box = tuple[float, float, float, float]

_NOTHING = ("", "[]", "()", "nan", "none", "null", "na")
_FLOAT32_LIMIT = 3e38
_NO_BOX = (math.nan,) * 4
_NUMPY_SCALAR = re.compile(r"np\.\w+")  # as in the text of a list of NumPy's numbers
_SEPARATORS = re.compile(r"[\s,;\[\]()]+")


def parse_box(text: str) -> Box | None:
    """From text such as "[10, 20, 30.5, 40]". Raises `ValueError` unless it has four numbers."""
    if text.strip().lower() in _NOTHING:
        return None
    numbers = _SEPARATORS.sub(" ", _NUMPY_SCALAR.sub("", text)).split()
    x, y, width, height = map(float, numbers)
    if all(map(math.isnan, (x, y, width, height))):
        return None
    if not all(abs(side) < _FLOAT32_LIMIT for side in (x, y, width, height)):
        raise ValueError(text)
    return x, y, width, height


def box_text(box: Box | None) -> str:
    return "" if box is None else f"[{', '.join(f'{side:.7g}' for side in box)}]"


def box_at(boxes: NDArray[np.float32] | None, index: int) -> Box | None:
    if boxes is None or np.isnan(boxes[index, 0]):
        return None
    x, y, width, height = boxes[index].tolist()
    return x, y, width, height


def corners_in(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, cut to an image of this width and height."""
    x, y, width, height = box
    if max(box) <= 1:  # no one means a single pixel, so these are shares of the sides
        x, width = x * size[0], width * size[0]
        y, height = y * size[1], height * size[1]
    left, right = max(0, round(x)), min(size[0], round(x + width))
    top, bottom = max(0, round(y)), min(size[1], round(y + height))
    if right <= left or bottom <= top:
        raise ValueError(f"its box {box_text(box)} holds none of its {size[0]} × {size[1]} pixels")
    return left, top, right, bottom


def whole_pixels(box: Box) -> Box:
    """Such a box gives the same crop whatever kind of number stores it."""
    x, y, width, height = box
    return round(x), round(y), round(x + width) - round(x), round(y + height) - round(y)


class BoxesBuilder:
    """Takes no memory until a record has a box."""

    def __init__(self) -> None:
        self._values = array("f")

    def put(self, row: int, text: str) -> None:
        self._pad(row)
        self._values.extend(parse_box(text) or _NO_BOX)

    def build(self, count: int) -> NDArray[np.float32] | None:
        """(count, 4), with NaN for a record that has no box."""
        if not self._values:
            return None
        self._pad(count)
        return np.frombuffer(self._values, np.float32).reshape(count, 4)

    def _pad(self, rows: int) -> None:
        self._values.extend(array("f", _NO_BOX) * (rows - len(self._values) // 4))
