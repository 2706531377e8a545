"""Say how data is read, without loading PyTorch or any image."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nearkin.data.readers import Data, as_data_sets, read_listings
from nearkin.data.readers.missing import with_missing_named
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.summary import summarise
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.galleries.as_data import as_data
from nearkin.progress import log
from nearkin.settings.values import ColumnNames

_COUNTS = ("images", "labels", "unlabelled", "cameras", "groups", "boxes")


def inspect(
    data: Data,
    *,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Count what DATA holds, as the other commands would read it.

    Returns the counts `images`, `labels`, `unlabelled`, `cameras`, `groups` and `boxes`, and the
    images in each of the `parts`. For a list of DATA these are sums. Each data set's own are in
    `sets`, with `some_labels`, the `columns` in use, what was `ignored`, `notes` and `warnings`.
    """
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    data_sets = list(map(as_data, as_data_sets(data)))
    require(data_sets, "Give at least one folder or table of images.")
    listings = read_listings(data_sets, options, aloud=False)
    sets = [summarise(with_missing_named(listing)) for listing in listings]
    parts: Counter[str] = Counter()
    for summary in sets:
        parts.update(summary["parts"])
        for warning in summary["warnings"]:
            log.warning(warning)
    totals = {count: sum(summary[count] for summary in sets) for count in _COUNTS}
    return {**totals, "parts": dict(parts), "sets": sets}
