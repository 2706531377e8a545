"""The merits that strangers will reach, foretold from those of the strangers who were tried.

A plain quantile lets too many in. All photos of one stranger tend to pass or fail together, and a
few strangers seldom include the worst look-alike. So each is split into its mean merit and its
photos' deviations from that, and a new stranger's mean is drawn from Student's t. That forecast
gives way to the plain quantile as the strangers grow many.
"""

import numpy as np

from nearkin.galleries.backend import Integers
from nearkin.galleries.deciding.rules import Reals

# A table lists the merits that these shares of strangers' photos reach.
SHARES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 5e-3, 2e-3, 1e-3, 1e-4, 1e-5])

Table = list[float]

_STRANGERS_PER_DEGREE = 4  # of freedom: look-alikes make the tail heavier than their count does
_FEWEST_DEGREES, _FEWEST_UNDER_A_CEILING = 4, 6
_ENOUGH_BEYOND = 3  # strangers above a quantile, for it to count as much as the forecast
_TWIN_SHARE = 0.25  # of the spread that rivals take away
_IN_TAIL = 20  # photos, whose trend goes on beyond the highest
_DEVIATIONS = (np.arange(40) + 0.5) / 40  # quantiles
_GRID = np.sinh(np.linspace(-5, 5, 401))


def table_of(
    merits: Reals, support: Reals, strangers: Integers, has_ceiling: bool = False
) -> Table:
    """From each photo's merit, the support that this was made from, and which stranger it shows.

    Rivals even out the merits of common strangers, but not that of one identity's twin. So the
    spread of the support counts too. A rule's ceiling holds twins back, and so thins the tail.
    """
    _, owners, counts = np.unique(strangers, return_inverse=True, return_counts=True)
    means, supports = (np.bincount(owners, each) / counts for each in (merits, support))
    deviations = np.quantile(merits - means[owners], _DEVIATIONS)
    count = len(means)
    spread = means.std() + _TWIN_SHARE * max(0, supports.std() - means.std())
    spread *= np.sqrt((count + 1) / max(1, count - 1))
    spread = max(spread, deviations.std() / np.sqrt(len(merits)), 1e-4)

    fewest = _FEWEST_UNDER_A_CEILING if has_ceiling else _FEWEST_DEGREES
    degrees = max(fewest, count / _STRANGERS_PER_DEGREE)
    levels = means.mean() + np.hypot(spread, deviations.std()) * _GRID[::2]
    needed = (levels[:, None] - deviations - means.mean()) / spread
    shares = np.interp(needed, _GRID, _student_tail(degrees)).mean(1)
    foretold = np.interp(-np.log(SHARES), -np.log(shares), levels)
    seen = _quantiles(merits)
    trust = 1 / (1 + (count * SHARES / _ENOUGH_BEYOND) ** 2)
    return _rising(seen + trust * (foretold - seen).clip(0))


def spread_between(values: Reals, strangers: Integers) -> float:
    """The deviation of strangers' true means, without what their few photos add to it."""
    _, owners, counts = np.unique(strangers, return_inverse=True, return_counts=True)
    means = np.bincount(owners, values) / counts
    within = np.square(values - means[owners]).sum() / max(1, len(values) - len(means))
    return float(np.sqrt(max(0, means.var() - np.mean(within / counts))))


def at_least(table: Table, merits: Reals) -> Table:
    return _rising(np.maximum(table, _quantiles(merits)))


def share_reaching(table: Table, merit: float) -> float:
    """The share of strangers' photos with at least that merit."""
    return float(np.exp(-_along(merit, np.array(table), -np.log(SHARES))))


def merit_reached_by(table: Table, share: float) -> float:
    return _along(-np.log(share), -np.log(SHARES), np.array(table))


def among_more(table: Table, factor: float) -> Table:
    """For a gallery that has so many times the identities, each of which is another chance."""
    shares = 1 - (1 - SHARES) ** (1 / max(1, factor))
    return _rising(np.array([merit_reached_by(table, share) for share in shares]))


def _student_tail(degrees: float) -> Reals:
    """The chance of reaching each point of the grid."""
    masses = (1 + _GRID**2 / degrees) ** (-(degrees + 1) / 2) * np.gradient(_GRID) + 1e-300
    tail: Reals = (masses[::-1].cumsum()[::-1] - masses / 2) / masses.sum()
    return tail


def _quantiles(merits: Reals) -> Reals:
    """Beyond the sample they fall off exponentially."""
    top = np.sort(merits)[-min(_IN_TAIL, 1 + len(merits) // 4) :]
    beyond = (top.mean() - top[0]) * np.log(1 / (len(merits) * SHARES)).clip(0)
    quantiles: Reals = np.quantile(merits, 1 - SHARES, method="higher") + beyond
    return quantiles


def _along(x: float, xs: Reals, ys: Reals) -> float:
    """Interpolated, and straight on beyond the last point."""
    slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    return float(np.interp(x, xs, ys) + slope * max(0, x - xs[-1]))


def _rising(merits: Reals) -> Table:
    """Strictly, so that each merit has one share, and the highest that was seen is not enough."""
    steps = 1e-4 * np.arange(1, len(merits) + 1)
    return list(map(float, np.round(np.maximum.accumulate(merits) + steps, 5)))
