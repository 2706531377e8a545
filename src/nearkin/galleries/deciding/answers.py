"""From the photos that are asked about to an answer for each."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nearkin.data.boxes import Box
from nearkin.data.catalog import Record
from nearkin.data.images.sources import StoredImage
from nearkin.galleries.backend import Filter, Integers, Json, Vectors, View
from nearkin.galleries.deciding.judging import Candidates, Judge, Sighting, Verdict
from nearkin.kernels.spans import spans
from nearkin.progress import progress
from nearkin.records import optional

Points = list[list[float]]

_MOST_POINTS = 20  # of a candidate's matched details
_SIGHTINGS_AT_A_TIME = 64


@dataclass(frozen=True)
class Question:
    """What is asked of each photo. See `Gallery.identify`."""

    k: int
    where: Filter
    threshold: float | None
    together: bool
    match_details: bool = False


class Query(NamedTuple):
    """One photo, or a vector alone. If it has a `fault`, its vector means nothing.

    Those that have the same `track` always share an answer.
    """

    vector: Vectors
    path: str = ""
    image: StoredImage | None = None
    group: str = ""
    fault: str | None = None
    error: str | None = None
    track: Hashable = None


@dataclass(frozen=True)
class Candidate:
    """An identity, with its nearest image, or with that whose details matched best."""

    label: str
    score: float
    path: str
    id: int
    evidence: float | None = optional()
    points: Points | None = optional()


@dataclass(frozen=True)
class Answer:
    path: str
    label: str | None = None
    score: float | None = None
    confidence: float | None = None
    reason: str | None = None
    candidates: list[Candidate] = field(default_factory=list)
    box: Box | None = None
    record: dict[str, object] | None = None
    error: str | None = optional()
    photo: int | None = optional()
    detection_score: float | None = optional()
    track: int | None = optional()
    first_frame: int | None = optional()
    last_frame: int | None = optional()
    frame: int | None = optional()


def answer(view: View, judge: Judge, queries: Sequence[Query], together: bool) -> list[Answer]:
    """One for each query, in order."""
    answers = [
        Answer(each.path, reason=each.fault, box=each.image and each.image.box, error=each.error)
        for each in queries
    ]
    sightings = _sightings(queries, together)
    with progress("Identifying", len(sightings)) as advance:
        for span in spans(len(sightings), _SIGHTINGS_AT_A_TIME):
            verdicts = judge.verdicts(sightings[span])
            facts = _Facts.of(view, verdicts, judge.k)
            for sighting, verdict in zip(sightings[span], verdicts, strict=True):
                for photo, place in enumerate(sighting.places):
                    answers[place] = _answered(answers[place], facts, judge, verdict, photo)
                advance()
    return answers


def _sightings(queries: Sequence[Query], together: bool) -> list[Sighting]:
    """Photos of one group are together. Where none has a group, all are."""
    has_groups = any(query.group for query in queries)
    members: dict[Hashable, list[int]] = {}
    for place, query in enumerate(queries):
        is_alone = not together or (has_groups and not query.group)
        if query.fault is None:
            members.setdefault(query.track or (place if is_alone else query.group), []).append(
                place
            )
    return [Sighting(own, np.stack([queries[p].vector for p in own])) for own in members.values()]


class _Facts(NamedTuple):
    """What some verdicts' answers show, read at once: images by id, and records by identity."""

    images: dict[int, Record]
    records: dict[int, Json | None]

    @staticmethod
    def of(view: View, verdicts: Sequence[Verdict], k: int) -> "_Facts":
        shown = [
            _shown(each.candidates, k, photo)[0]
            for each in verdicts
            for photo in range(max(1, len(each.candidates.matches)))
        ]
        ids = np.unique(np.concatenate(shown))
        named = [int(each.candidates.identities[0]) for each in verdicts if each.is_named]
        records = view.records(np.array(named, np.int64)) if named else []
        images = (entry.record for entry in view.entries(ids))
        return _Facts(
            dict(zip(ids.tolist(), images, strict=True)), dict(zip(named, records, strict=True))
        )


def _answered(blank: Answer, facts: _Facts, judge: Judge, verdict: Verdict, photo: int) -> Answer:
    candidates = list(_listed(facts, verdict.candidates, judge.k, photo))
    if not candidates:
        return replace(blank, reason="nothing enrolled")
    return replace(
        blank,
        label=candidates[0].label if verdict.is_named else None,
        record=facts.records[int(verdict.candidates.identities[0])] if verdict.is_named else None,
        score=candidates[0].score,
        confidence=None if judge.calibration.basis == "guess" else verdict.confidence,
        reason=None if verdict.is_named else "below threshold",
        candidates=candidates,
    )


def _shown(found: Candidates, k: int, photo: int) -> tuple[Integers, list[Points | None]]:
    """For each candidate, the id of the image that stands for it, and its matched points."""
    ids = found.nearest[:k].copy()
    points: list[Points | None] = [[] if found.matches else None] * len(ids)
    for matches in found.matches[photo : photo + 1]:
        for place, identity in enumerate(found.identities[:k]):
            for best in np.flatnonzero(matches.identities == identity)[:1]:
                ids[place] = matches.ids[best]
                points[place] = matches.pairs[best][:_MOST_POINTS].astype(float).round(4).tolist()
    return ids, points


def _listed(facts: _Facts, found: Candidates, k: int, photo: int) -> Iterator[Candidate]:
    ids, points = _shown(found, k, photo)
    scores, evidence = (each[:k].tolist() for each in found.cues)
    for place, number in enumerate(ids.tolist()):
        image = facts.images[number]
        yield Candidate(
            image.label,
            scores[place],
            image.path,
            number,
            evidence[place] if found.matches else None,
            points[place],
        )
