"""Dates and times as people write them, as days such as 2025-04-01."""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import lru_cache

from dateutil import parser as dates

from nearkin.errors import InputError

_TIME_OF_DAY = re.compile(r"[T\s,]+\d{1,2}:\d\d.*")
_UNIX_SECONDS = re.compile(r"(1\d{9})(\d{3})?(\.\d*)?")
_DATE = re.compile(r"\d{8}|\w+\W+\w+\W+\w+")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)\W+(\d\d?)\W+(\d{4}|\d\d)")
# A value that leaves nothing open reads the same with both of these.
_DEFAULT_DAYS = (datetime(2001, 1, 1), datetime(2002, 2, 2))


def day_of(text: str) -> str:
    """An ambiguous date only loses its time, so that two tables always agree on what is one day."""
    if match := _UNIX_SECONDS.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC).date().isoformat()
    return _iso_day(_TIME_OF_DAY.sub("", text))


def is_plainly_a_date(text: str) -> bool:
    """Unlike 1000000001 and 3-1-2, which may as well be ids."""
    day = _TIME_OF_DAY.sub("", text)
    return bool(_DATE.fullmatch(day) and (_YEAR.search(day) or day != text))


def has_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.search(text) or _UNIX_SECONDS.fullmatch(text))


def ordered_days(texts: Collection[str], column: str) -> dict[str, str]:
    """Each text's day. One such as 13/05/2025 tells how to read 02/05/2025."""
    days = {text: day_of(text) for text in texts}
    bare = (_YEAR_LAST.fullmatch(_TIME_OF_DAY.sub("", text)) for text in texts)
    pairs = [(int(match[1]), int(match[2])) for match in bare if match]
    day_first = {first > 12 for first, second in pairs if max(first, second) > 12}
    for text, day in days.items():
        if (match := _YEAR_LAST.fullmatch(day)) is None:
            continue
        if len(day_first) != 1 or len(match[3]) != 4:
            raise InputError(
                f"The {column} {day} could start with the day or with the month, and --holdout-by "
                "time needs their order. Write dates like 2025-05-02."
            )
        first, second, year = map(int, match.groups())
        day_number, month = (first, second) if day_first == {True} else (second, first)
        try:
            days[text] = date(year, month, day_number).isoformat()
        except ValueError as error:
            raise InputError(f"The {column} {day} is no date. Correct it.") from error
    return days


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
