"""Choosing among models that were measured on the same few identities."""

import math
from collections.abc import Sequence

import numpy as np

from nearkin.metrics.intervals import Floats, identity_draws, mean_of_queries


def leads(first: Floats, second: Floats) -> bool:
    """Whether one model is ahead by more than the standard error of the difference.

    That is less than proof. Taking a change that does nothing costs little, and missing one that
    helps costs more.
    """
    differences = np.stack([first[:, 0], first[:, 1] - second[:, 1]], axis=1)
    count = len(differences)
    if count < 2:
        return False
    resampled = mean_of_queries(identity_draws(count) @ differences)
    error = resampled.std() * math.sqrt(count / (count - 1))
    return bool(mean_of_queries(differences.sum(0)) > error)


def optimism(picked_by: Sequence[Floats], reported: Sequence[Floats]) -> float:
    """By how much picking the best model flatters a figure from the same identities.

    Each argument has `sums_by_identity` for each model. The best is picked again in every resample,
    and is then measured on the identities which that resample left out.
    """
    draws = identity_draws(len(reported[0]))
    draws = draws[(draws == 0).any(1)]
    if not len(draws):
        return 0.0
    picks = np.argmax([mean_of_queries(draws @ sums) for sums in picked_by], axis=0)
    left_out = np.stack([mean_of_queries((draws == 0) @ sums) for sums in reported])
    best = np.argmax([mean_of_queries(sums.sum(0)) for sums in picked_by])
    return max(0.0, float((left_out[best] - left_out[picks, np.arange(len(draws))]).mean()))
