"""Rehearsing the decision: photos whose identity is known are asked as if they were new.

An enrolled photo is tried twice. As itself, it does not see the photos of its own occasion. As a
stranger, it does not see its identity at all.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.galleries.backend import NO_ID, Integers, Mask, Vectors
from nearkin.galleries.deciding.matchers import Hidden, Matcher, Matches
from nearkin.galleries.deciding.pools import NO_IDS, Scan, by_sighting
from nearkin.galleries.deciding.rules import CROWD, Cues, Reals
from nearkin.galleries.deciding.scoring import SPARE_IDENTITIES, UNSEEN, score_identities, shortlist
from nearkin.galleries.deciding.stages import Stage
from nearkin.matching.features import Features
from nearkin.progress import progress

LARGEST_SIGHTING = 5  # photos

_IDENTITIES = 2 + CROWD + SPARE_IDENTITIES  # the photo's own, the best other, and that one's rivals
_BURST_SHARE = 1 / 3  # of an identity's images, which a photo without a group does not see


@dataclass(frozen=True)
class Trials:
    """One row for each photo. The photos of a sighting follow each other, and share their columns.

    Attributes:
        sightings: the id of the first photo of each one's sighting.
        scores, nearest, cosines: (photos, identities) as in `Scored`. Its own identity is first.
        evidence, evidence_as_stranger: (photos, identities) of details.
        variety: how far it lies from the other photos of its sighting.
    """

    ids: Integers
    identities: Integers
    sightings: Integers
    scores: Vectors
    nearest: Integers
    cosines: Vectors
    evidence: Reals
    evidence_as_stranger: Reals
    variety: Reals

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Integers | Mask) -> "Trials":
        return Trials(*(getattr(self, each.name)[rows] for each in fields(self)))

    @property
    def as_themselves(self) -> Cues:
        return Cues(self.scores, self.evidence)

    @property
    def as_strangers(self) -> Cues:
        return Cues(self.scores[:, 1:], self.evidence_as_stranger[:, 1:])

    @property
    def sees_itself(self) -> Mask:
        return np.asarray(self.nearest[:, 0] != NO_ID)

    @property
    def sees_others(self) -> Mask:
        return np.asarray((self.nearest[:, 1:] != NO_ID).any(1))

    def in_order_of(self, ids: Integers) -> "Trials":
        order = ids.argsort()
        return self.take(order[np.searchsorted(ids, self.ids, sorter=order)].argsort())

    def by_sighting(self) -> list[Integers]:
        return np.split(self.ids, np.flatnonzero(np.diff(self.sightings)) + 1) if len(self) else []

    def together(self, photos: int) -> "Trials":
        """One row for each sighting that has so many photos, with the means of its first ones."""
        starts = np.flatnonzero(np.diff(self.sightings, prepend=NO_ID))
        starts = starts[np.diff(starts, append=len(self)) >= photos]
        rows = starts[:, None] + np.arange(photos)
        columns = (getattr(self, each.name) for each in fields(self))
        return Trials(*(c[rows].mean(1) if c.dtype.kind == "f" else c[starts] for c in columns))

    @staticmethod
    def joined(parts: Sequence["Trials"]) -> "Trials":
        width = max([2, *(part.scores.shape[1] for part in parts)])
        paddings = {"scores": UNSEEN, "nearest": NO_ID, "cosines": UNSEEN}

        def join(name: str) -> NDArray[Any]:
            own = [getattr(part, name) for part in (_NO_TRIALS, *parts)]
            if own[0].ndim == 1:
                return np.concatenate(own)
            joined = np.full((sum(map(len, own)), width), paddings.get(name, 0), own[0].dtype)
            for rows, values in zip(by_sighting(joined, own), own, strict=True):
                rows[:, : values.shape[1]] = values
            return joined

        return Trials(*(join(each.name) for each in fields(Trials)))


_NO_SCORES, _NO_EVIDENCE = np.empty((0, 2), np.float32), np.empty((0, 2))
_NO_TRIALS = Trials(
    ids=NO_IDS,
    identities=NO_IDS,
    sightings=NO_IDS,
    scores=_NO_SCORES,
    nearest=NO_IDS.reshape(0, 2),
    cosines=_NO_SCORES,
    evidence=_NO_EVIDENCE,
    evidence_as_stranger=_NO_EVIDENCE,
    variety=np.empty(0),
)


def shuffled(ids: Integers) -> Integers:
    """In a random order that does not change when other ids come or go."""
    keys = ids.astype(np.uint64)
    for _ in range(2):
        keys = (keys ^ keys >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return ids[keys.argsort()]


def choose_sightings(stage: Stage, ids: Integers, photos: int) -> list[Integers]:
    """About so many of the `shuffled` ids, in runs of one identity and one group."""
    occasions = zip(stage.identities(ids).tolist(), stage.groups(ids).tolist(), strict=True)
    sightings: list[list[int]] = []
    latest: dict[tuple[int, int], list[int]] = {}
    for number, occasion in zip(ids.tolist(), occasions, strict=True):
        if not 0 < len(latest.get(occasion, ())) < LARGEST_SIGHTING:
            latest[occasion] = []
            sightings.append(latest[occasion])
        latest[occasion].append(number)
    wanted = np.searchsorted(np.cumsum([len(each) for each in sightings]), photos) + 1
    return [np.array(each) for each in sightings[:wanted]]


def variety_of(photos: Vectors) -> float:
    """The mean distance between the photos of a sighting."""
    pairs = len(photos) * (len(photos) - 1)
    return float(1 - (np.square(photos.sum(0)).sum() - len(photos)) / pairs) if pairs else 0.0


def rehearse(
    stage: Stage,
    sightings: Sequence[Integers],
    left_out: Integers = NO_IDS,
    matcher: Matcher | None = None,
    *,
    hides_occasion: bool = True,
) -> Trials:
    """No photo sees itself, nor the images that are `left_out`."""
    if not sightings:
        return _NO_TRIALS
    ids = np.concatenate(sightings)
    vectors, identities, groups = (
        by_sighting(read(ids), sightings)
        for read in (stage.vectors, stage.identities, stage.groups)
    )

    def scans(also: Sequence[Integers]) -> Iterator[Scan]:
        enrolled = [each[each >= 0] for each in also]
        for place, scan in enumerate(stage.scans(vectors, enrolled, _IDENTITIES)):
            scan.cosines[:, np.isin(scan.pool.ids, left_out)] = -np.inf
            scan.cosines[sightings[place][:, None] == scan.pool.ids] = -np.inf
            if hides_occasion:
                _hide_occasion(scan, identities[place][0], groups[place][0])
            yield scan

    matches = [[[Matches(), Matches()]] * len(each) for each in sightings]
    also = list(sightings)
    if matcher is not None:
        features = stage.features(ids)
        with progress("Trying details", len(ids)) as advance:
            for place, scan in enumerate(scans(sightings)):
                as_stranger = Hidden(left_out, identities[place][0])
                photos = islice(features, len(scan.cosines))
                matches[place] = _match(matcher, scan, photos, vectors[place], as_stranger)
                nominees = (m.ids[m.nominees()] for both in matches[place] for m in both)
                also[place] = np.concatenate([sightings[place], *nominees])
                advance(len(scan.cosines))

    parts = []
    with progress("Trying photos", len(ids)) as advance:
        for place, scan in enumerate(scans(also)):
            parts.append(
                _try(scan, sightings[place], identities[place], vectors[place], matches[place])
            )
            advance(len(scan.cosines))
    return Trials.joined(parts)


def _match(
    matcher: Matcher, scan: Scan, photos: Iterable[Features], vectors: Vectors, as_stranger: Hidden
) -> list[list[Matches]]:
    """Each photo's as itself, with what the scan hides from it, and as a stranger."""
    matches = []
    for photo, vector, cosines in zip(photos, vectors, scan.cosines, strict=True):
        as_itself = Hidden(np.append(as_stranger.ids, scan.pool.ids[cosines == -np.inf]))
        found = matcher(photo, vector, [as_itself, as_stranger])
        matches.append([each._replace(pairs=()) for each in found])  # those would fill the memory
    return matches


def _hide_occasion(scan: Scan, identity: int, group: int) -> None:
    """Without groups, the nearest images of a photo's identity are likely to be of its burst."""
    own = np.flatnonzero(scan.pool.identities == identity)
    if group:
        scan.cosines[:, own[scan.pool.groups[own] == group]] = -np.inf
        return
    for cosines in scan.cosines:
        cosines[own[np.argsort(-cosines[own])[: int(_BURST_SHARE * (len(own) - 1))]]] = -np.inf


def _try(
    scan: Scan,
    ids: Integers,
    identities: Integers,
    vectors: Vectors,
    matches: Sequence[Sequence[Matches]],
) -> Trials:
    nominees = [m.identities[m.nominees()] for both in matches for m in both if len(m.ids)]
    wanted = np.concatenate([identities, shortlist(scan, _IDENTITIES), *nominees])
    columns, scores, nearest, cosines = score_identities(scan, wanted)
    as_itself, as_stranger = (
        np.array([each.evidence_for(columns) for each in part])
        for part in zip(*matches, strict=True)
    )
    sightings, variety = np.full(len(ids), ids[0]), np.full(len(ids), variety_of(vectors))
    return Trials(
        ids, identities, sightings, scores, nearest, cosines, as_itself, as_stranger, variety
    )
