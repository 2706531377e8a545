"""Figures and names as the console and the pages show them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

_MOST_NAMED = 6
_LONGEST_NAME = 120


def span(interval: Sequence[float]) -> str:
    """Such as "41–58%"."""
    low, high = interval
    return f"{100 * low:.0f}–{100 * high:.0f}%"


def with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Such as "49.5% (41–58%)". Version 1 stored no intervals."""
    interval = metrics.get(f"{name}_interval")
    return f"{metrics[name]:.1%}" if interval is None else f"{metrics[name]:.1%} ({span(interval)})"


def some_of(names: Collection[str]) -> str:
    """The first few, and how many more there are."""
    first = ", ".join(name[:_LONGEST_NAME] for name in islice(names, _MOST_NAMED))
    return first if len(names) <= _MOST_NAMED else f"{first} and {len(names) - _MOST_NAMED:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(rate: float) -> str:
    return f"{100 * rate:g}%"


def duration(seconds: float) -> str:
    """Roughly, such as "about 12 minutes"."""
    if seconds < 50:
        return "under a minute"
    if seconds < 100 * 60:
        return f"about {counted(round(seconds / 60), 'minute')}"
    return f"about {seconds / 3600:,.1f} hours"
