"""The text of cells, and what it means."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from dateutil import parser as dates

_TRUE = ("1", "1.0", "true", "yes", "y", "t")
_FALSE = ("", "0", "0.0", "false", "no", "n", "f", "nan", "none")
_TIME_OF_DAY = re.compile(r"[T\s,]+\d{1,2}:\d\d.*")
_UNIX_SECONDS = re.compile(r"(1\d{9})(\d{3})?(\.\d*)?")
_DATE = re.compile(r"\d{8}|\w+\W+\w+\W+\w+")
# A value that leaves nothing open reads the same with both of these.
_DEFAULT_DAYS = (datetime(2001, 1, 1), datetime(2002, 2, 2))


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


def day_of(text: str) -> str:
    """A date or a timestamp as a day such as 2025-04-01. An ambiguous one only loses its time."""
    if match := _UNIX_SECONDS.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC).date().isoformat()
    return _iso_day(_TIME_OF_DAY.sub("", text))


@lru_cache(maxsize=1 << 16)
def _iso_day(text: str) -> str:
    if not _DATE.fullmatch(text):
        return text
    written = text.replace(":", "-")  # as EXIF writes a date
    may_start_with_day = not written[:4].isdigit()
    try:
        first = dates.parse(written, default=_DEFAULT_DAYS[0])
        second = dates.parse(written, default=_DEFAULT_DAYS[1], dayfirst=may_start_with_day)
    except (ValueError, OverflowError):
        return text
    return first.date().isoformat() if first.date() == second.date() else text
