"""Queries whose identity is not in the gallery, and what turning them away costs the others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import MISSING
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.metrics.rankings import Rankings
from nearkin.records import inline, optional

_CURVE_RATES = (0.0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class NamingRates:
    """A share is None if there is no query of its kind."""

    threshold: float | None
    strangers_accepted: float | None
    named_right: float | None


@dataclass(frozen=True, kw_only=True)
class StrangerMetrics:
    strangers: int
    at_threshold: NamingRates = inline()
    strangers_accepted_interval: list[float] | None = optional()
    named_right_interval: list[float] | None = optional()
    stranger_curve: list[NamingRates]


def find_strangers(comparison: Comparison) -> NDArray[np.bool_]:
    """The queries with a label that no gallery item has."""
    asked, searched = comparison.labels
    return np.isin(asked, np.append(searched, MISSING), invert=True)


def stranger_metrics(
    comparison: Comparison, rankings: Rankings, threshold: float | None
) -> StrangerMetrics:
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

    def point(lowest: float | None) -> NamingRates:
        shares = {
            name: float(counts[among].mean()) if among.any() else None
            for name, (among, counts) in outcomes(lowest).items()
        }
        return NamingRates(lowest, **shares)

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
    return StrangerMetrics(
        strangers=int(is_stranger.sum()),
        at_threshold=point(threshold),
        **intervals,
        stranger_curve=[*map(point, thresholds), point(None)],
    )
