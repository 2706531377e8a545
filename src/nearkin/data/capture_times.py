"""The days on which photos were taken: from their EXIF data, or from the names of their groups."""

from contextlib import closing, suppress
from datetime import date

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category, CategoryBuilder
from nearkin.data.images.exif import capture_day
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.progress import progress

_SAMPLED = 32


def has_capture_times(catalog: Catalog) -> bool:
    """Whether most of a few images say when they were taken."""
    days = [capture_day(catalog.image(row)) for row in catalog.spread(_SAMPLED)]
    return 2 * sum(map(bool, days)) > len(days)


def capture_days(catalog: Catalog) -> Category:
    """Each image's day, such as 2025-04-01, or nothing."""
    days = CategoryBuilder()
    found = prefetched(
        lambda row: capture_day(catalog.image(row)), range(len(catalog)), default_workers()
    )
    with closing(found), progress("Reading capture times", len(catalog)) as advance:
        for day in found:
            days.append(day)
            advance()
    return days.build()


def day_numbers(groups: Category) -> NDArray[np.float64]:
    """Each record's day as a count of days, or NaN if its group is not named like 2025-04-01."""
    numbers = np.full(len(groups.names) + 1, np.nan)  # the last is for a missing group
    for code, name in enumerate(groups.names):
        with suppress(ValueError):
            numbers[code] = date.fromisoformat(name[:10]).toordinal()
    return numbers[groups.codes]
