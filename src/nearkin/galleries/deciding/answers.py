"""Naming photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.galleries.backend import Filter, Integers, Vectors, View
from nearkin.galleries.deciding.pools import Pool, Scanned, nearby, pool_around
from nearkin.galleries.deciding.scoring import (
    Candidates,
    best_identities,
    score_identities,
    shortlist,
)
from nearkin.galleries.photos import Photos
from nearkin.progress import progress

if TYPE_CHECKING:
    from nearkin.galleries.deciding.details import EnrolledDetails, Shared

Answer = dict[str, Any]

_MOST_POINTS = 20  # of a candidate's matched details


@dataclass(frozen=True)
class Question:
    """What is asked of each photo. See `Gallery.identify`."""

    k: int
    where: Filter
    threshold: float | None
    together: bool
    match_details: bool


def answer(
    view: View, photos: Photos, question: Question, details: "EnrolledDetails | None"
) -> list[Answer]:
    """One for each photo, in order."""
    catalog, vectors = photos.catalog, photos.vectors
    answers = {row: _unknown("blank") for row in photos.blank}
    answers |= {
        row: _unknown("unreadable") | {"error": why} for row, why in photos.unreadable.items()
    }
    groups = _groups(catalog, photos.usable_rows, question)
    rows = [row for group in groups for row in group]
    near = dict(zip(rows, nearby(view, vectors[rows], question.k, question.where), strict=True))
    matches = details and details.match(view, catalog, rows, question.where)
    with progress("Identifying", len(rows)) as advance:
        for group in groups:
            shared = [next(matches) for _ in group] if matches else []
            matched = np.array([match.id for each in shared for match in each.values()], np.int64)
            seeds = np.concatenate([matched, *(near[row] for row in group)])
            pool = pool_around(view, seeds, question.where)
            scanned = list(pool.scan(vectors[group]))
            if len(group) == 1 and not shared:
                found = best_identities(pool, scanned[0], question.k)
            else:
                found = _score_together(pool, scanned, shared, question.k)
            found, evidence = _with_details(found, shared, details)
            for place, row in enumerate(group):
                candidates = _candidates(view, pool, found, question.k)
                if shared:
                    _add_details(view, candidates, found, evidence, shared[place])
                answers[row] = _verdict(candidates, question.threshold)
            advance(len(group))
    return [{"path": catalog.paths[row], **answers[row]} for row in range(len(catalog))]


def _groups(photos: Catalog, rows: list[int], question: Question) -> list[list[int]]:
    """The photos that share an answer. Where none has a group, all are together."""
    if not question.together:
        return [[row] for row in rows]
    groups: dict[int, list[int]] = {}
    for row in rows:
        code = int(photos.groups.codes[row])
        is_alone = code == MISSING and len(photos.groups.names)
        groups.setdefault(MISSING - 1 - row if is_alone else code, []).append(row)
    return list(groups.values())


def _score_together(
    pool: Pool, scans: Sequence[Scanned], shared: Sequence["Shared"], k: int
) -> Candidates:
    """Each identity's mean score. A mean varies less than one score, so the threshold holds."""
    matched = np.array([identity for each in shared for identity in each], np.int64)
    wanted = np.concatenate([matched, *(shortlist(pool, scan, k) for scan in scans)])
    each = [score_identities(pool, scan, wanted) for scan in scans]
    scores = np.mean([found.scores[np.argsort(found.identities)] for found in each], axis=0)
    cosines = np.max([scan.cosines for scan in scans], axis=0)
    nearest = score_identities(pool, Scanned(scans[0].rows, cosines), wanted)
    by_identity = _reordered(nearest, np.argsort(nearest.identities))._replace(scores=scores)
    return _reordered(by_identity, np.argsort(-scores, kind="stable"))


def _with_details(
    found: Candidates, shared: Sequence["Shared"], details: "EnrolledDetails | None"
) -> tuple[Candidates, NDArray[Any]]:
    """Ranked by score + weight × evidence, with that evidence."""
    if details is None:
        return found, np.empty(0)
    evidence = np.mean(
        [[each[i].evidence if i in each else 0 for i in found.identities] for each in shared],
        axis=0,
    )
    order = np.argsort(-(found.scores + details.weight.value * evidence), kind="stable")
    return _reordered(found, order), evidence[order]


def _reordered(found: Candidates, order: Integers) -> Candidates:
    return Candidates(found.identities[order], found.scores[order], found.rows[order])


def _candidates(view: View, pool: Pool, found: Candidates, k: int) -> list[Answer]:
    ids = pool.ids[found.rows[:k]]
    listed = zip(view.entries(ids), found.scores.tolist(), ids.tolist(), strict=False)
    return [
        {"label": entry.record.label, "score": score, "path": entry.record.path, "id": number}
        for entry, score, number in listed
    ]


def _add_details(
    view: View, candidates: list[Answer], found: Candidates, evidence: Vectors, shared: "Shared"
) -> None:
    """A candidate then shows the image whose details matched best."""
    for candidate, identity, amount in zip(candidates, found.identities, evidence, strict=False):
        candidate |= {"evidence": float(amount), "points": []}
        if match := shared.get(identity):
            points = match.pairs[:_MOST_POINTS].astype(float).round(4).tolist()
            (entry,) = view.entries(np.array([match.id]))
            candidate |= {"path": entry.record.path, "id": match.id, "points": points}


def _verdict(candidates: list[Answer], threshold: float | None) -> Answer:
    if not candidates:
        return _unknown("nothing enrolled")
    first = candidates[0]
    is_named = threshold is None or first["score"] >= threshold
    return {
        "label": first["label"] if is_named else None,
        "score": first["score"],
        "reason": None if is_named else "below threshold",
        "candidates": candidates,
    }


def _unknown(reason: str) -> Answer:
    return {"label": None, "score": None, "reason": reason, "candidates": []}
