"""Setting the score from which a photo is named, so that few strangers are."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nearkin.errors import require
from nearkin.galleries.calibration import Basis, Calibration
from nearkin.galleries.index import Index
from nearkin.galleries.rows import Integers, Vectors, as_array, numbers_of, vectors_of
from nearkin.galleries.scoring import best_identities
from nearkin.galleries.segment import Scanned
from nearkin.models.metadata import ModelMetadata
from nearkin.progress import progress
from nearkin.seeds import generator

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


def calibrate(
    index: Index, metadata: ModelMetadata, rate: float, strangers: pa.Table | None
) -> Calibration:
    """From the `strangers`, if any. Otherwise each enrolled identity in turn plays one."""
    labels = len(np.unique(index.identities[index.live_rows]))
    if not labels:
        return Calibration(rate)
    rows, are_new = _choose_photos(index, metadata, rate)
    outcomes = _try_enrolled(index, rows)
    basis: Basis = "strangers"
    scores, identities = _try_strangers(index, strangers)
    if not len(scores):
        basis = "identities" if are_new else "guess"
        has_others = np.isfinite(outcomes.as_stranger)
        scores, identities = outcomes.as_stranger[has_others], index.identities[rows[has_others]]
    distinct = len(np.unique(identities))
    threshold = _threshold_for(rate, scores, distinct) if len(scores) else None
    if basis == "guess":
        threshold = _guess(threshold, metadata)
    if threshold is None:
        return Calibration(rate, enrolled_labels=labels)
    is_named = outcomes.as_itself[outcomes.has_match] >= threshold
    has_groups = any(index.cell("group", row) for row in rows[:100].tolist())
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


def _choose_photos(index: Index, metadata: ModelMetadata, rate: float) -> tuple[Integers, bool]:
    """Of identities that the model never trained on, if there are enough; and whether they are."""
    count = min(MOST_PHOTOS, max(_USUAL_PHOTOS, round(_ACCEPTED_PHOTOS / rate)))
    rows = generator("threshold").permutation(index.live_rows)[: 10 * MOST_PHOTOS]
    _, firsts, owners = np.unique(index.identities[rows], return_index=True, return_inverse=True)
    labels = index.records["label"].take(rows[firsts]).to_pylist()
    is_trained = metadata.trained_classes.among(labels)
    if (~is_trained).sum() < _FEWEST_IDENTITIES:
        return rows[:count], False
    return rows[~is_trained[owners]][:count], True


def _try_enrolled(index: Index, rows: Integers) -> _Outcomes:
    as_stranger, as_itself = np.full((2, len(rows)), -np.inf, np.float32)
    groups = _group_numbers(index)
    for place, scanned in enumerate(_scans(index, index.vectors_at(rows))):
        own, group = index.identities[rows[place]], groups[rows[place]]
        is_own = index.identities[scanned.rows] == own
        is_seen = ~is_own | (groups[scanned.rows] != group)
        found = best_identities(index, Scanned(*(part[is_seen] for part in scanned)), 2)
        as_stranger[place] = found.scores[found.identities != own].max(initial=-np.inf)
        if own in found.identities[:1]:
            as_itself[place] = found.scores[0]
    related = np.isin(index.identities, index.identities[rows])
    occasions = np.unique(np.stack([index.identities[related], groups[related]]), axis=1)
    identities, counts = np.unique(occasions[0], return_counts=True)
    return _Outcomes(
        as_stranger, as_itself, np.isin(index.identities[rows], identities[counts > 1])
    )


def _group_numbers(index: Index) -> Integers:
    """An image without a group is in one of its own."""
    column = index.records["group"].combine_chunks().dictionary_encode()
    codes = as_array(column.indices)
    is_blank = np.array([not name for name in column.dictionary.to_pylist()])[codes]
    return np.where(is_blank, -1 - np.arange(len(codes)), codes)


def _try_strangers(index: Index, strangers: pa.Table | None) -> tuple[Vectors, Integers]:
    """The best score and the identity of each one that has not been enrolled since."""
    if strangers is None:
        return np.empty(0, np.float32), np.empty(0, np.int64)
    identities = numbers_of(strangers, "identity")
    is_stranger = ~np.isin(identities, index.identities[index.live_rows])
    scans = _scans(index, vectors_of(strangers)[is_stranger])
    scores = [best_identities(index, scanned, 1).scores.max(initial=-1) for scanned in scans]
    return np.array(scores, np.float32), identities[is_stranger]


def _scans(index: Index, queries: Vectors) -> Iterator[Scanned]:
    with progress("Setting the threshold", len(queries)) as advance:
        for scanned in index.scan(queries):
            yield scanned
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
