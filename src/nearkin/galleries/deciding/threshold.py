"""Setting the score from which a photo is named, so that few strangers are."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import require
from nearkin.galleries.backend import Integers, Vectors, View
from nearkin.galleries.deciding.calibration import Basis, Calibration
from nearkin.galleries.deciding.pools import Pool, Scanned, scans
from nearkin.galleries.deciding.scoring import best_identities
from nearkin.models.metadata import ModelMetadata
from nearkin.progress import progress

MOST_PHOTOS = 20_000  # that play the stranger

_USUAL_PHOTOS = 2000
_ACCEPTED_PHOTOS = 20  # for a low rate, enough photos are tried that so many pass
_FEWEST_IDENTITIES = 3
_FEW_IDENTITIES_PENALTY = 2
_HIGHEST = 0.9999  # an enrolled photo itself must still pass, after rounding


class _Outcomes(NamedTuple):
    """For each enrolled photo that was tried as a query.

    Attributes:
        as_stranger: its best score among other identities, or −inf.
        as_itself: its own identity's score without its group, if that is the best; else −inf.
        has_match: whether its identity has an image outside its group.
    """

    as_stranger: Vectors
    as_itself: Vectors
    has_match: NDArray[np.bool_]


def check_rate(rate: object) -> None:
    is_rate = isinstance(rate, float) and 0 < rate < 1
    require(is_rate, f"--false-accept-rate must be between 0 and 1, such as 0.01; got {rate!r}.")


def calibrate(view: View, metadata: ModelMetadata, rate: float) -> Calibration:
    """From the strangers, if any. Otherwise each enrolled identity in turn plays one."""
    labels = view.state.labels
    if not labels:
        return Calibration(rate)
    ids, are_new = _choose_photos(view, metadata, rate)
    outcomes = _try_enrolled(view, ids)
    basis: Basis = "strangers"
    scores, identities = _try_strangers(view)
    if not len(scores):
        basis = "identities" if are_new else "guess"
        has_others = np.isfinite(outcomes.as_stranger)
        scores, identities = outcomes.as_stranger[has_others], view.identities(ids[has_others])
    distinct = len(np.unique(identities))
    threshold = _threshold_for(rate, scores, distinct) if len(scores) else None
    if basis == "guess":
        threshold = _guess(threshold, metadata)
    if threshold is None:
        return Calibration(rate, enrolled_labels=labels)
    is_named = outcomes.as_itself[outcomes.has_match] >= threshold
    has_groups = view.groups(ids[:100]).any()
    return Calibration(
        false_accept_rate=rate,
        threshold=threshold,
        basis=basis,
        photos=len(scores),
        identities=distinct,
        named_right=float(is_named.mean()) if len(is_named) else None,
        is_hopeful=not (has_groups and are_new),
        enrolled_labels=labels,
    )


def _choose_photos(view: View, metadata: ModelMetadata, rate: float) -> tuple[Integers, bool]:
    """Of identities that the model never trained on, if there are enough; and whether they are."""
    count = min(MOST_PHOTOS, max(_USUAL_PHOTOS, round(_ACCEPTED_PHOTOS / rate)))
    ids = view.sample(10 * MOST_PHOTOS, "threshold")
    distinct, owners = np.unique(view.identities(ids), return_inverse=True)
    named = view.labels(distinct)
    is_trained = metadata.trained_classes.among([named[each].label for each in distinct.tolist()])
    if (~is_trained).sum() < _FEWEST_IDENTITIES:
        return ids[:count], False
    return ids[~is_trained[owners]][:count], True


def _try_enrolled(view: View, ids: Integers) -> _Outcomes:
    as_stranger, as_itself = np.full((2, len(ids)), -np.inf, np.float32)
    has_match = np.zeros(len(ids), bool)
    identities, groups = view.identities(ids), view.groups(ids)
    for place, (pool, scanned) in enumerate(_scans(view, ids)):
        own, group = identities[place], groups[place]
        is_own = pool.identities == own
        is_seen = ~is_own | ((pool.groups != group) if group else (pool.ids != ids[place]))
        found = best_identities(pool, Scanned(*(part[is_seen] for part in scanned)), 2)
        as_stranger[place] = found.scores[found.identities != own].max(initial=-np.inf)
        if own in found.identities[:1]:
            as_itself[place] = found.scores[0]
        has_match[place] = (is_own & is_seen).any()
    return _Outcomes(as_stranger, as_itself, has_match)


def _try_strangers(view: View) -> tuple[Vectors, Integers]:
    """The best score and the identity of each one that has not been enrolled since."""
    ids = view.strangers()
    identities = view.identities(ids)
    is_stranger = ~np.isin(identities, np.array(list(view.labels(identities)), np.int64))
    tried = _scans(view, ids[is_stranger])
    scores = [best_identities(pool, scanned, 1).scores.max(initial=-1) for pool, scanned in tried]
    return np.array(scores, np.float32), identities[is_stranger]


def _scans(view: View, ids: Integers) -> Iterator[tuple[Pool, Scanned]]:
    with progress("Setting the threshold", len(ids)) as advance:
        for each in scans(view, view.vectors(ids), 2):
            yield each
            advance()


def _threshold_for(rate: float, scores: Vectors, identities: int) -> float:
    """A plain quantile lets through too many, as a few identities rarely hold the worst pairs.

    So it aims lower, by a factor that was fitted on herds of 5 to 18 cows and fades as they grow.
    """
    rate /= 1 + _FEW_IDENTITIES_PENALTY / (identities * math.sqrt(rate))
    threshold = float(np.quantile(scores, 1 - rate))
    if rate * len(scores) < 1:  # beyond the sample: Fisher's z of a cosine is about normal
        z = np.arctanh(scores.clip(-_HIGHEST, _HIGHEST))
        tail = math.tanh(z.mean() + z.std() * NormalDist().inv_cdf(1 - rate))
        threshold = max(tail, float(scores.max()) + 1e-4)
    return min(threshold, _HIGHEST)


def _guess(flattered: float | None, metadata: ModelMetadata) -> float | None:
    """Trained identities lie far apart, so their threshold moves half way to 1.

    It is at least the model's own, which its held-out classes set for one pair of images.
    """
    guesses = [] if flattered is None else [(1 + flattered) / 2]
    if metadata.calibration:
        guesses.append(metadata.calibration["threshold"])
    return max(guesses, default=None)
