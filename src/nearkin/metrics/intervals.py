"""How far a figure could move with other identities, by resampling those that were measured.

An identity's queries succeed or fail together, so identities are drawn, never single queries.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.seeds import generator

Floats = NDArray[np.float64]
Statistic = Callable[[Floats], Floats]  # from sums (…, columns) to figures (…)

_RESAMPLES = 2000
_MOST_BUNDLES = 2000  # more identities are drawn in bundles, which gives the same spread
_UPPER = 0.975
_NORMAL_UPPER = 1.96


def sums_by_identity(labels: NDArray[Any], values: Floats) -> Floats:
    """(identities, 1 + columns): the number of each identity's queries, and their values' sums.

    Identities are in the order in which they first appear, however their labels are numbered.
    """
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    places = firsts.argsort().argsort()[numbers] % _MOST_BUNDLES
    columns = (np.ones(len(labels)), *values.reshape(len(labels), -1).T)
    return np.stack([np.bincount(places, column) for column in columns], axis=1)


def mean_of_queries(sums: Floats) -> Floats:
    return sums[..., 1] / sums[..., 0]


def identity_draws(count: int) -> NDArray[np.int64]:
    """(resamples, identities): how often each is drawn. The same count gives the same draws."""
    return generator("bootstrap").multinomial(count, np.full(count, 1 / count), _RESAMPLES)


def resampled_interval(sums: Floats, statistic: Statistic = mean_of_queries) -> list[float]:
    """The 95% interval of a statistic of `sums_by_identity`. One identity gives no bounds."""
    count = len(sums)
    if count < 2:
        return [-math.inf, math.inf]
    # Plain percentiles are too narrow with few identities; Student's t widens them (Hesterberg).
    spread = math.sqrt(count / (count - 1)) * students_t(count - 1)
    tail = math.erfc(spread / math.sqrt(2)) / 2
    figures = statistic(identity_draws(count) @ sums)
    return [float(end) for end in np.quantile(figures, [tail, 1 - tail])]


def students_t(freedom: int) -> float:
    """Its upper quantile, without SciPy, which nearkin-runtime lacks.

    With t = √freedom × tan θ the density is a power of cos θ, and Newton's method inverts its sum.
    """
    nodes, weights = np.polynomial.legendre.leggauss(16)
    height = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(
        math.pi
    )
    angle = 0.0
    for _ in range(10):
        area = angle / 2 * weights @ np.cos(angle / 2 * (nodes + 1)) ** (freedom - 1)
        angle += ((_UPPER - 0.5) / height - area) / math.cos(angle) ** (freedom - 1)
    return math.sqrt(freedom) * math.tan(angle)


def share_interval(sums: Floats, statistic: Statistic = mean_of_queries) -> list[float]:
    """`resampled_interval` of a figure from 0 to 1, such as Recall@1.

    Resampling finds no doubt when every query is right, so it is at least Wilson's interval.
    """
    totals = sums.sum(0)
    share = float(statistic(totals))
    weight = _NORMAL_UPPER**2 / totals[0]
    middle = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    low, high = resampled_interval(sums, statistic)
    return within_shares([min(low, middle - half, share), max(high, middle + half, share)])


def within_shares(interval: list[float]) -> list[float]:
    return [min(1.0, max(0.0, float(end))) for end in interval]


def is_clearly_better(first: Floats, second: Floats) -> bool:
    """Whether one model beats another beyond noise, from `sums_by_identity` of the same queries."""
    differences = np.stack([first[:, 0], first[:, 1] - second[:, 1]], axis=1)
    return resampled_interval(differences)[0] > 0
