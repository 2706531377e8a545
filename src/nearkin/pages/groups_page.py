"""The groups that `cluster` found, for a person to check."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.pages.cards import MOST_CARDS, card
from nearkin.pages.rendering import write_page

_TYPICAL, _ODD = 4, 2  # images of a group


def write_groups_page(
    path: Path, catalog: Catalog, groups: Indices, names: Sequence[str], fits: NDArray[np.float32]
) -> None:
    """`fits` is each image's cosine to its group's centre."""
    sizes = np.bincount(groups, minlength=len(names))
    sections = []
    for group in np.argsort(-sizes, kind="stable")[: MOST_CARDS // (_TYPICAL + _ODD)]:
        rows = np.flatnonzero(groups == group)
        rows = rows[np.argsort(-fits[rows], kind="stable")]
        typical = [card(catalog, row) for row in rows[:_TYPICAL]]
        odd = [card(catalog, row, "Least alike", "query") for row in rows[_TYPICAL:][-_ODD:]]
        if len(rows):
            sections.append((names[group], len(rows), typical + odd))
    count = np.count_nonzero(sizes)
    write_page(path, "groups.html", images=len(catalog), groups=count, sections=sections)
