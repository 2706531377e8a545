"""Queries whose identity is not in the gallery, and what turning them away costs the others."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import MISSING
from nearkin.metrics.comparison import Codes, Comparison
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.metrics.rankings import Rankings
from nearkin.records import inline, optional

Mask = NDArray[np.bool_]

_CURVE_RATES = (0.0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Shares:
    """A share is None if there is no query of its kind."""

    strangers_accepted: float | None
    named_right: float | None
    strangers_accepted_interval: list[float] | None = optional()
    named_right_interval: list[float] | None = optional()


@dataclass(frozen=True)
class CurvePoint:
    threshold: float | None
    strangers_accepted: float | None
    named_right: float | None


@dataclass(frozen=True, kw_only=True)
class StrangerMetrics:
    strangers: int
    threshold: float | None
    shares: Shares = inline()
    stranger_curve: list[CurvePoint]


class Outcomes(NamedTuple):
    """For each query. It `is_right` if its own identity comes first."""

    labels: Codes
    is_stranger: Mask
    is_known: Mask
    is_right: Mask

    def rates(self, is_accepted: Mask) -> list[float | None]:
        """Strangers accepted, and known queries named right."""
        return [float(hits.mean()) if len(hits) else None for _, hits in self._kinds(is_accepted)]

    def shares(self, is_accepted: Mask) -> Shares:
        accepted, named = self.rates(is_accepted)
        intervals = (
            share_interval(sums_by_identity(labels, hits.astype(float))) if len(hits) else None
            for labels, hits in self._kinds(is_accepted)
        )
        return Shares(accepted, named, *intervals)

    def _kinds(self, is_accepted: Mask) -> list[tuple[Codes, Mask]]:
        kinds = (self.is_stranger, is_accepted), (self.is_known, is_accepted & self.is_right)
        return [(self.labels[among], hits[among]) for among, hits in kinds]


def find_strangers(comparison: Comparison) -> Mask:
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
    is_stranger, best = find_strangers(comparison), rankings["best_score"]
    is_right = rankings["recall_at_1"] > 0
    outcomes = Outcomes(comparison.labels[0], is_stranger, rankings.is_scored, is_right)

    def reaching(lowest: float | None) -> Mask:
        return np.asarray(best >= (-np.inf if lowest is None else lowest))

    falling = np.sort(best[is_stranger]).astype(np.float32)[::-1]
    allowed = sorted({int(rate * len(falling)) for rate in _CURVE_RATES})
    bars = [*(float(np.nextafter(falling[count], np.float32(2))) for count in allowed), None]
    return StrangerMetrics(
        strangers=int(is_stranger.sum()),
        threshold=threshold,
        shares=outcomes.shares(reaching(threshold)),
        stranger_curve=[CurvePoint(bar, *outcomes.rates(reaching(bar))) for bar in bars],
    )
