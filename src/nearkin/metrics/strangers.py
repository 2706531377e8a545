"""Queries whose identity is not in the gallery, and what turning them away costs the others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import MISSING
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.metrics.rankings import Rankings

_CURVE_RATES = (0.0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def find_strangers(comparison: Comparison) -> NDArray[np.bool_]:
    """The queries with a label that no gallery item has."""
    asked, searched = comparison.labels
    return np.isin(asked, np.append(searched, MISSING), invert=True)


def stranger_metrics(
    comparison: Comparison, rankings: Rankings, threshold: float | None
) -> dict[str, Any]:
    """A query is given its nearest item's label if their cosine reaches the threshold.

    With no threshold, every query is. The curve has the lowest threshold for some shares of
    strangers accepted.
    """
    is_stranger = find_strangers(comparison)
    is_known = rankings.is_scored
    best = rankings["best_score"]
    is_right = rankings["recall_at_1"] > 0

    def outcomes(lowest: float | None) -> dict[str, tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """For each share: the queries that it is of, and those that count towards it."""
        is_accepted = best >= (-np.inf if lowest is None else lowest)
        return {
            "strangers_accepted": (is_stranger, is_accepted),
            "named_right": (is_known, is_accepted & is_right),
        }

    def point(lowest: float | None) -> dict[str, Any]:
        shares = {
            name: float(counts[among].mean()) if among.any() else None
            for name, (among, counts) in outcomes(lowest).items()
        }
        return {"threshold": lowest, **shares}

    intervals = {
        f"{name}_interval": share_interval(
            sums_by_identity(comparison.labels[0][among], counts[among].astype(float))
        )
        for name, (among, counts) in outcomes(threshold).items()
        if among.any()
    }
    falling = np.sort(best[is_stranger]).astype(np.float32)[::-1]
    allowed = sorted({int(rate * len(falling)) for rate in _CURVE_RATES})
    thresholds = [float(np.nextafter(falling[count], np.float32(2))) for count in allowed]
    return {
        "strangers": int(is_stranger.sum()),
        **point(threshold),
        **intervals,
        "stranger_curve": [*map(point, thresholds), point(None)],
    }
