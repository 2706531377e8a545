"""The groups that `cluster` found, for a person to check."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.kernels.spans import spans
from nearkin.pages.cards import Card, card
from nearkin.pages.rendering import write_page
from nearkin.progress import progress

Floats = NDArray[np.float32]

MOST_SHOWN = 5000  # images, which make a page of about 20 MB

_SURE_GROUP = 0.5  # the mean silhouette; below it, Kaufman and Rousseeuw call a structure weak
_SURE_IMAGE = 0.1
_FEWEST_SHOWN = 4  # of a group
_ROWS_AT_A_TIME = 256


class Section(NamedTuple):
    name: str
    size: int
    is_doubtful: bool
    cards: list[Card]


def write_groups_page(
    path: Path,
    catalog: Catalog,
    vectors: Floats,
    groups: Indices,
    names: Sequence[str],
    fits: Floats,
) -> None:
    """`fits` is each image's cosine to its group's centre. The surest groups come first."""
    sizes = np.bincount(groups, minlength=len(names))
    members = np.split(np.lexsort((-fits, groups)), sizes.cumsum()[:-1])
    means = np.stack([vectors[np.sort(rows)].sum(0) / max(1, len(rows)) for rows in members])
    shown = _shown(members)
    sections = []
    with progress("Drawing groups", sum(map(len, shown.values()))) as advance:
        for group, rows in shown.items():
            widths = silhouettes(vectors[rows], group, means, sizes)
            is_odd = (widths < _SURE_IMAGE) & (sizes[group] > 1)
            marks = (("Doubtful", "doubtful") if each else () for each in is_odd)
            cards = [card(catalog, row, *mark) for row, mark in zip(rows, marks, strict=True)]
            is_doubtful = sizes[group] > 1 and widths.mean() < _SURE_GROUP
            sections.append(Section(names[group], int(sizes[group]), bool(is_doubtful), cards))
            advance(len(rows))
    sections.sort(key=lambda section: section.is_doubtful)
    count = np.count_nonzero(sizes)
    write_page(path, "groups.html", images=len(catalog), groups=count, sections=sections)


def _shown(members: Sequence[Indices]) -> dict[int, Indices]:
    """All rows, from the largest group down. If too many, the first and last of each group."""
    sizes = np.array([len(rows) for rows in members])
    largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    if sizes.sum() <= MOST_SHOWN:
        return {group: members[group] for group in largest}
    largest = largest[: MOST_SHOWN // _FEWEST_SHOWN]
    half = MOST_SHOWN // len(largest) // 2
    return {group: np.delete(members[group], slice(half, -half)) for group in largest}


def silhouettes(vectors: Floats, group: int, means: Floats, sizes: Indices) -> Floats:
    """Rousseeuw's, by cosine distance: 1 deep inside the group, 0 as near to another."""
    widths = np.empty(len(vectors), np.float32)
    for span in spans(len(vectors), _ROWS_AT_A_TIME):
        distances = 1 - vectors[span] @ means.T  # the mean of those to a group's images
        own = distances[:, group] * sizes[group] / max(1, sizes[group] - 1)  # without itself
        is_other = (sizes > 0) & (np.arange(len(sizes)) != group)
        other = distances[:, is_other].min(1) if is_other.any() else 1
        widths[span] = (other - own) / np.maximum(own, other).clip(1e-6)
    return widths
