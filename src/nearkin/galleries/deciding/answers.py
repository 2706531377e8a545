"""From the photos that are asked about to an answer for each."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nearkin.data.boxes import Box
from nearkin.data.images.sources import StoredImage
from nearkin.galleries.backend import Filter, Vectors, View
from nearkin.galleries.deciding.judging import Candidates, Judge, Sighting, Verdict
from nearkin.kernels.spans import spans
from nearkin.progress import progress
from nearkin.records import optional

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
    points: list[list[float]] | None = optional()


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
            for sighting, verdict in zip(
                sightings[span], judge.verdicts(sightings[span]), strict=True
            ):
                for photo, place in enumerate(sighting.places):
                    answers[place] = _answered(answers[place], view, judge, verdict, photo)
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


def _answered(blank: Answer, view: View, judge: Judge, verdict: Verdict, photo: int) -> Answer:
    candidates = list(_listed(view, verdict.candidates, judge.k, photo))
    if not candidates:
        return replace(blank, reason="nothing enrolled")
    return replace(
        blank,
        label=candidates[0].label if verdict.is_named else None,
        record=view.records(verdict.candidates.identities[:1])[0] if verdict.is_named else None,
        score=candidates[0].score,
        confidence=None if judge.calibration.basis == "guess" else verdict.confidence,
        reason=None if verdict.is_named else "below threshold",
        candidates=candidates,
    )


def _listed(view: View, found: Candidates, k: int, photo: int) -> Iterator[Candidate]:
    ids = found.nearest[:k].copy()
    points: list[list[list[float]] | None] = [[] if found.matches else None] * len(ids)
    for matches in found.matches[photo : photo + 1]:
        for place, identity in enumerate(found.identities[:k]):
            for best in np.flatnonzero(matches.identities == identity)[:1]:
                ids[place] = matches.ids[best]
                points[place] = matches.pairs[best][:_MOST_POINTS].astype(float).round(4).tolist()
    for place, (record, *_) in enumerate(view.entries(ids)):
        score, evidence = (float(each[place]) for each in found.cues)
        yield Candidate(
            record.label,
            score,
            record.path,
            int(ids[place]),
            evidence if found.matches else None,
            points[place],
        )
