"""The days on which photos were taken: from their EXIF data, or from the names of their groups."""

from contextlib import closing, suppress
from datetime import date, datetime

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category, CategoryBuilder
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.progress import progress

_SAMPLED = 32


def has_capture_times(catalog: Catalog) -> bool:
    """Whether most of a few images say when they were taken."""
    days = [_capture_day(catalog, row) for row in catalog.spread(_SAMPLED)]
    return 2 * sum(map(bool, days)) > len(days)


def capture_days(catalog: Catalog) -> Category:
    """Each image's day, such as 2025-04-01, or nothing."""
    days = CategoryBuilder()
    found = prefetched(
        lambda row: _capture_day(catalog, row), range(len(catalog)), default_workers()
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


def _capture_day(catalog: Catalog, row: int) -> str:
    """Not the plain DateTime tag: that is when the file was last edited."""
    whole = catalog.image(row)._replace(box=None)
    with suppress(Unreadable), open_image(whole) as image:
        if image.format == "PNG" and "exif" not in image.info:  # asking would decode all of it
            return ""
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        text = str(tags.get(ExifTags.Base.DateTimeOriginal))
        return datetime.strptime(text[:10].replace("-", ":"), "%Y:%m:%d").date().isoformat()
    return ""
