"""Naming photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import Pixels
from nearkin.galleries.encoders import Encoder, is_blank
from nearkin.galleries.index import Index
from nearkin.galleries.rows import Integers, Vectors
from nearkin.galleries.scoring import Candidates, best_identities, score_identities, shortlist
from nearkin.galleries.segment import Filter, Scanned
from nearkin.galleries.snapshot import Snapshot
from nearkin.progress import progress

if TYPE_CHECKING:
    from nearkin.galleries.details import EnrolledDetails, Shared

Answer = dict[str, Any]

_MOST_POINTS = 20  # of a candidate's matched details


@dataclass(frozen=True)
class Question:
    """What is asked of each photo. See `Gallery.identify`."""

    k: int
    where: Filter
    threshold: float | None
    together: bool
    skip_unreadable: bool
    details: "EnrolledDetails | None"


def answer(snapshot: Snapshot, photos: Catalog, question: Question) -> list[Answer]:
    """One for each photo, in order."""
    index = snapshot.index
    vectors, answers = _embed(snapshot.encoder(), photos, question.skip_unreadable)
    groups = _groups(photos, [row for row in range(len(photos)) if row not in answers], question)
    rows = [row for group in groups for row in group]
    scans = index.scan(vectors[rows], question.where, question.k)
    matches = question.details and question.details.match(index, photos, rows, question.where)
    with progress("Identifying", len(rows)) as advance:
        for group in groups:
            scanned = [next(scans) for _ in group]
            shared = [next(matches) for _ in group] if matches else []
            if len(group) == 1 and not shared:
                found = best_identities(index, scanned[0], question.k)
            else:
                found = _score_together(index, vectors[group], scanned, shared, question.k)
            found, evidence = _with_details(found, shared, question)
            for place, row in enumerate(group):
                candidates = _candidates(index, found, question.k)
                if shared:
                    _add_details(index, candidates, found, evidence, shared[place])
                answers[row] = _verdict(candidates, question.threshold)
            advance(len(group))
    return [{"path": photos.paths[row], **answers[row]} for row in range(len(photos))]


def _embed(
    encoder: Encoder, photos: Catalog, skip_unreadable: bool
) -> tuple[Vectors, dict[int, Answer]]:
    """All photos' vectors, and the answers for those that have none."""
    vectors = np.zeros((len(photos), encoder.dim), np.float32)
    answers: dict[int, Answer] = {}

    def load(row: int) -> tuple[int, Pixels]:
        try:
            pixels = encoder.pixels_of(photos.image(row))
        except Unreadable as error:
            if not skip_unreadable:
                raise
            answers[row] = _unknown("unreadable") | {"error": error.reason}
            return row, np.empty(0, np.uint8)
        if is_blank(pixels):
            answers[row] = _unknown("blank")
        return row, pixels

    with progress("Embedding", len(photos)) as advance:
        for loaded in encoder.batches(load, len(photos)):
            usable = {row: pixels for row, pixels in loaded if row not in answers}
            vectors[list(usable)] = encoder.embed(list(usable.values()))
            advance(len(loaded))
    return vectors, answers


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
    index: Index, queries: Vectors, scans: Sequence[Scanned], shared: Sequence["Shared"], k: int
) -> Candidates:
    """Each identity's mean score. A mean varies less than one score, so the threshold holds."""
    matched = np.array([match.row for each in shared for match in each.values()], np.int64)
    wanted = np.concatenate([index.identities[matched], *(shortlist(index, s, k) for s in scans)])
    seen = [scan.rows[np.isin(index.identities[scan.rows], wanted)] for scan in scans]
    rows = np.unique(np.concatenate([matched, *seen]))
    cosines = queries @ index.vectors_at(rows).T  # (photos, rows)
    each = [score_identities(index, Scanned(rows, row), wanted) for row in cosines]
    scores = np.mean([found.scores[np.argsort(found.identities)] for found in each], axis=0)
    nearest = score_identities(index, Scanned(rows, cosines.max(0)), wanted)
    by_identity = _reordered(nearest, np.argsort(nearest.identities))._replace(scores=scores)
    return _reordered(by_identity, np.argsort(-scores, kind="stable"))


def _with_details(
    found: Candidates, shared: Sequence["Shared"], question: Question
) -> tuple[Candidates, NDArray[Any]]:
    """Ranked by score + weight × evidence, with that evidence."""
    if question.details is None:
        return found, np.empty(0)
    evidence = np.mean(
        [[each[i].evidence if i in each else 0 for i in found.identities] for each in shared],
        axis=0,
    )
    order = np.argsort(-(found.scores + question.details.weight.value * evidence), kind="stable")
    return _reordered(found, order), evidence[order]


def _reordered(found: Candidates, order: Integers) -> Candidates:
    return Candidates(found.identities[order], found.scores[order], found.rows[order])


def _candidates(index: Index, found: Candidates, k: int) -> list[Answer]:
    return [
        {"label": index.cell("label", row), "score": score, **_image_at(index, row)}
        for row, score in zip(found.rows[:k].tolist(), found.scores.tolist(), strict=False)
    ]


def _image_at(index: Index, row: int) -> Answer:
    return {"path": index.cell("path", row), "id": int(index.ids[row])}


def _add_details(
    index: Index, candidates: list[Answer], found: Candidates, evidence: Vectors, shared: "Shared"
) -> None:
    """A candidate then shows the image whose details matched best."""
    for candidate, identity, amount in zip(candidates, found.identities, evidence, strict=False):
        candidate |= {"evidence": float(amount), "points": []}
        if match := shared.get(identity):
            points = match.pairs[:_MOST_POINTS].astype(float).round(4).tolist()
            candidate |= {**_image_at(index, match.row), "points": points}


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
