"""The Recall@1 to expect against more identities than a validation gallery holds.

From the number of rivals that beat each query, its chance of being right against a random half of
the gallery's identities follows exactly. The odds of a mistake grow about as a power of the number
of identities, so that half and the whole give the power, and the power gives any larger number.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nearkin.metrics.intervals import Floats, share_interval, sums_by_identity, within_shares

_PRIOR_MISTAKES = 0.5  # so that a gallery without mistakes still gives odds


class Contest(NamedTuple):
    """`rivals` is how many of `others` wrong identities beat each query's first match."""

    rivals: Floats
    others: int


def expected_recall(
    labels: NDArray[Any], contests: Sequence[Contest], identities: int, *, is_forecast: bool = True
) -> tuple[float, list[float]]:
    """Recall@1 among `identities`, and its 95% interval.

    Args:
        contests: the last has the most identities, and counts. If the others give less, as when its
            added identities are too easy, the result is the mean of all.
        is_forecast: whether the figure is for other identities than these. Their own luck then
            widens the interval.
    """
    columns = [part for contest in contests for part in _mistakes(contest)]
    sums = sums_by_identity(labels, np.stack(columns, axis=1))

    def statistic(totals: Floats) -> Floats:
        queries, *mistakes = np.moveaxis(totals, -1, 0)
        recalls = [
            _extrapolate(queries, whole, half, contest.others, identities - 1)
            for contest, whole, half in zip(contests, mistakes[::2], mistakes[1::2], strict=True)
        ]
        cautious: Floats = np.minimum(recalls[-1], np.mean(recalls, axis=0))
        return cautious

    recall = float(statistic(sums.sum(0)))
    low, high = share_interval(sums, statistic)
    if not is_forecast:
        return recall, [low, high]
    reach = (high - low) / 2 * math.sqrt(1 + len(np.unique(labels)) / identities)
    return recall, within_shares([min(low, recall - reach), max(high, recall + reach)])


def _half_of(others: int) -> int:
    return max(1, others // 2)


def _mistakes(contest: Contest) -> tuple[Floats, Floats]:
    """Each query's chance of a mistake against all the others, and against a random half."""
    rivals, others = contest
    drawn = _half_of(others)
    harmless = others - rivals

    def log_ways(among: Any) -> Any:
        return special.gammaln(among + 1) - special.gammaln(np.maximum(among - drawn, 0) + 1)

    misses_all = np.where(harmless >= drawn, np.exp(log_ways(harmless) - log_ways(others)), 0)
    return (rivals > 0).astype(float), 1 - misses_all


def _extrapolate(queries: Floats, whole: Floats, half: Floats, others: int, target: int) -> Floats:
    """From the mistakes against `others` and half of them, to recall against `target`."""
    if target <= others:
        return 1 - whole / queries
    shrink = _half_of(others) / max(1, others)
    log_odds = special.logit((whole + _PRIOR_MISTAKES) / (queries + 1))
    power = np.ones_like(log_odds)  # the most it can be, for a gallery too small to halve
    if shrink < 1:
        at_half = special.logit((half + shrink * _PRIOR_MISTAKES) / (queries + 1))
        power = np.clip((at_half - log_odds) / math.log(shrink), 0, 1)
    recall: Floats = special.expit(-log_odds - power * math.log(target / max(1, others)))
    return np.minimum(recall, 1 - whole / queries)
