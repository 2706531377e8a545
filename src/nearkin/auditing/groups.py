"""Groups of photos, such as days or videos, that are in two data sets."""

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.auditing.findings import Findings
from nearkin.data.columns import MISSING

Sides = tuple[NDArray[np.int32], NDArray[np.int32]]  # in one numbering


def find_shared_groups(groups: Sides, labels: Sides) -> Findings:
    """For each group on both sides: one of its rows, its number of rows, and a score.

    The score is the share of those rows whose label is in the same group on the other side. Such
    images have a match there that was taken with them. The row is one of them, if there is any.
    """
    ours, theirs = (
        g.astype(np.int64) << 32 | (x.astype(np.int64) + 1)
        for g, x in zip(groups, labels, strict=True)
    )
    rows = np.flatnonzero((groups[0] != MISSING) & np.isin(groups[0], groups[1]))
    if not len(rows):
        return Findings.none()
    has_twin = np.isin(ours[rows], theirs) & (labels[0][rows] != MISSING)
    twins_first = np.argsort(~has_twin, kind="stable")
    _, firsts, numbers, sizes = np.unique(groups[0][rows[twins_first]], True, True, True)
    shares = np.bincount(numbers, has_twin[twins_first]) / sizes
    return Findings.ranked(*map(torch.from_numpy, (rows[twins_first][firsts], sizes, shares)))
