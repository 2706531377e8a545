"""Figures as the console and the pages show them."""

from collections.abc import Mapping, Sequence
from typing import Any


def span(interval: Sequence[float]) -> str:
    """Such as "41–58%"."""
    low, high = interval
    return f"{100 * low:.0f}–{100 * high:.0f}%"


def with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Such as "49.5% (41–58%)". Version 1 stored no intervals."""
    interval = metrics.get(f"{name}_interval")
    return f"{metrics[name]:.1%}" if interval is None else f"{metrics[name]:.1%} ({span(interval)})"
