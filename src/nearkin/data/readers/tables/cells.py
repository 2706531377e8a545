"""The text of cells, and what it means."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin.data.columns import Category

_WHOLE_NUMBER = re.compile(r"-?\d+(\.0)?")
_TRUE = ("1", "1.0", "true", "yes", "y", "t")
_FALSE = ("", "0", "0.0", "false", "no", "n", "f", "nan", "none")


def as_text(value: object) -> str:
    """A typed cell as a CSV file would have it. Gaps turn whole numbers into floats: undo that."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def class_name(value: Any, names: Sequence[str] | None) -> str:
    """Hugging Face and torchvision number their classes, and mark a missing label with −1."""
    if value == -1:
        return ""
    if names is not None and isinstance(value, int) and 0 <= value < len(names):
        return str(names[value])
    return as_text(value)


def as_flag(text: str) -> bool | None:
    """None for text that is neither true nor false."""
    word = text.strip().lower()
    return word in _TRUE if word in _TRUE or word in _FALSE else None


def whole_numbers(column: Category) -> Category:
    """One empty cell makes pandas write a column of whole numbers as 1.0, 2.0 …"""
    if not np.strings.endswith(column.names, ".0").any():
        return column
    if not all(map(_WHOLE_NUMBER.fullmatch, column.names.tolist())):
        return column
    return column.renamed(lambda name: name.removesuffix(".0"))
