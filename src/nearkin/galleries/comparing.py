"""How a new model does beside the one that a gallery has, each deciding as it would there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Record
from nearkin.data.columns import MISSING, Category
from nearkin.galleries.backend import Integers, Mask, Vectors
from nearkin.galleries.deciding.calibrating import Calibrator
from nearkin.galleries.deciding.calibration import SCORE_ALONE, Calibration, Precedent
from nearkin.galleries.deciding.judging import Judge, Sighting
from nearkin.galleries.deciding.pools import Pool, Scan, scan_pool
from nearkin.galleries.deciding.stages import MemoryStage
from nearkin.galleries.fairness import Given, Novelty, Sample
from nearkin.galleries.labels import group_of, identity_of
from nearkin.metrics.intervals import (
    Floats,
    is_clearly_better,
    resampled_interval,
    share_interval,
    sums_by_identity,
)
from nearkin.models.metadata import ModelMetadata
from nearkin.wording import counted, percent

_FEWEST_PHOTOS, _FEWEST_IDENTITIES = 10, 3  # that are fair, if there are others
_TOLERATED_FALL = 0.01  # in the share named. One photo is always tolerated
_GAIN_ON_REVIEWED = 0.05  # that is enough, also where it is not clear

CANNOT_TELL = (
    "Whether the new model is better cannot be told: the gallery has too few photos that neither "
    "model trained on. Give some with --on DATA."
)


@dataclass(frozen=True)
class Figures:
    """Attributes:
    named: the share of the photos that get their own label. None unless they are fair.
    strangers_named: the share of the given photos of strangers that get any.
    """

    recall_at_1: float
    map: float
    named: float | None = None
    strangers_named: float | None = None


@dataclass(frozen=True)
class ModelComparison:
    """See `Gallery.upgrade`."""

    images: int
    is_fair: bool
    old: Figures
    new: Figures
    is_clearly_worse: bool
    is_worse: bool
    photos: int
    reviewed: int = 0
    strangers: int = 0
    gain: float | None = None
    gain_interval: list[float] | None = None
    description: str = CANNOT_TELL


class Contender(NamedTuple):
    """A model's vectors of the sample: as they would be `stored`, and as they are when `asked`."""

    metadata: ModelMetadata
    stored: Vectors
    asked: Vectors


class _Asked(NamedTuple):
    """Photos that search the sample's enrolled images. The masks are (photos, images)."""

    identities: Integers
    vectors: list[Vectors]  # by each model
    is_hidden: Mask
    is_match: Mask


class _Outcome(NamedTuple):
    """For each known photo, and then for each stranger's."""

    is_first: Floats
    precision: Floats
    is_named_right: Floats
    is_accepted: Floats
    calibration: Calibration


class _SampleStage(MemoryStage):
    """Its pool has the strangers too."""

    def __init__(self, pool: Pool, novelty: Novelty) -> None:
        self._enrolled = pool.take(pool.ids >= 0)
        self._strangers = np.intersect1d(novelty.strangers, pool.ids)
        super().__init__(pool, novelty.identities, lambda ids: iter(()))
        self.labels = len(np.unique(self._enrolled.identities))

    def enrolled(self) -> Integers:
        return self._enrolled.ids

    def strangers(self) -> Integers:
        return self._strangers

    def scans(
        self, sightings: Sequence[Vectors], also: Sequence[Integers], count: int
    ) -> Iterator[Scan]:
        return scan_pool(self._enrolled, sightings)


def compare_models(
    sample: Sample, contenders: Sequence[Contender], settings: Calibration, given: Given | None
) -> ModelComparison | None:
    """None if no photo has a match to find. `settings` is the gallery's calibration."""
    is_enrolled = sample.ids >= 0
    records = [record for record, own in zip(sample.records, is_enrolled, strict=True) if own]
    if len({record.label for record in records}) < 2:
        return None
    if given is None:
        asked = _asking(records, [each.asked[is_enrolled] for each in contenders], records)
        rows, is_fair = _fair_rows(asked, (sample.is_held_out | sample.is_reviewed)[is_enrolled])
        reviewed = int(sample.is_reviewed[is_enrolled][rows].sum()) if is_fair else 0
        strangers = rows[:0]
    else:
        asked = _asking(given.records, given.vectors, records)
        rows, is_fair, reviewed = np.flatnonzero(asked.is_match.any(1)), True, 0
        strangers = np.flatnonzero(~given.is_known)
    if not len(rows):
        return None

    identities = np.array([identity_of(record.label) for record in sample.records], np.int64)
    groups = np.array([group_of(record.group) for record in sample.records], np.int64)
    outcomes = []
    for number, (contender, novelty) in enumerate(zip(contenders, sample.novelty, strict=True)):
        stage = _SampleStage(Pool(sample.ids, identities, groups, contender.stored), novelty)
        judge = Judge(stage, _calibration(stage, contender.metadata, settings))
        outcomes.append(_try(judge, asked, asked.vectors[number], rows, strangers))
    found = _compared(outcomes, asked.identities[rows], asked.identities[strangers], settings)
    found = replace(found, images=len(records), reviewed=reviewed)
    if _lacks_gain_on_reviewed(found):
        found = replace(found, is_worse=True)
    if not is_fair:
        old, new = (replace(figures, named=None) for figures in (found.old, found.new))
        is_worse = _ranks_clearly_worse(outcomes, asked.identities[rows])
        return ModelComparison(len(records), False, old, new, is_worse, False, len(rows))
    sentences = _sentences(found, given is not None, outcomes[1].calibration)
    return replace(found, description=" ".join(sentences))


def _asking(photos: list[Record], vectors: list[Vectors], enrolled: list[Record]) -> _Asked:
    """By `eval`'s rules, a photo sees no image of its identity from its own group or camera."""

    def are_same(column: str) -> Mask:
        """A missing value is like no other."""
        codes = Category.of(getattr(record, column) for record in (*photos, *enrolled)).codes
        own, others = np.split(codes, [len(photos)])
        return np.asarray((own[:, None] == others) & (others != MISSING))

    is_related, is_too_easy = are_same("label"), are_same("group")
    if photos is enrolled:
        is_too_easy |= np.eye(len(photos), dtype=bool)
    if len({record.camera for record in (*photos, *enrolled)} - {""}) > 1:
        is_too_easy |= are_same("camera")
    identities = np.array([identity_of(record.label) for record in photos], np.int64)
    return _Asked(identities, vectors, is_related & is_too_easy, is_related & ~is_too_easy)


def _fair_rows(asked: _Asked, is_fair: Mask) -> tuple[Integers, bool]:
    """Of the photos that have a match: the fair ones if they are enough, or else all."""
    has_match = asked.is_match.any(1)
    rows = np.flatnonzero(has_match & is_fair)
    identities = len(np.unique(asked.identities[rows]))
    if is_fair.all() or (len(rows) >= _FEWEST_PHOTOS and identities >= _FEWEST_IDENTITIES):
        return rows, True
    return np.flatnonzero(has_match), False


def _calibration(stage: MemoryStage, metadata: ModelMetadata, settings: Calibration) -> Calibration:
    calibrator = Calibrator(stage, settings.false_accept_rate, Precedent.of(metadata))
    is_old = settings.version == SCORE_ALONE
    return calibrator.by_score_alone() if is_old else calibrator.calibration


def _try(
    judge: Judge, asked: _Asked, vectors: Vectors, rows: Integers, strangers: Integers
) -> _Outcome:
    ids = judge.stage.enrolled()
    cosines = np.where(asked.is_hidden[rows], -np.inf, vectors[rows] @ judge.stage.vectors(ids).T)
    hits = np.take_along_axis(asked.is_match[rows], np.argsort(-cosines, kind="stable"), axis=1)
    precisions = (hits * hits.cumsum(1) / np.arange(1, len(ids) + 1)).sum(1) / hits.sum(1)

    every = np.concatenate([rows, strangers]).tolist()
    verdicts = judge.verdicts([Sighting([r], vectors[[r]], ids[asked.is_hidden[r]]) for r in every])
    is_named = np.array([verdict.is_named for verdict in verdicts], float)
    firsts = np.array([verdict.candidates.identities[0] for verdict in verdicts[: len(rows)]])
    return _Outcome(
        is_first=hits[:, 0].astype(float),
        precision=precisions,
        is_named_right=is_named[: len(rows)] * (firsts == asked.identities[rows]),
        is_accepted=is_named[len(rows) :],
        calibration=judge.calibration,
    )


def _compared(
    outcomes: Sequence[_Outcome], known: Integers, strangers: Integers, settings: Calibration
) -> ModelComparison:
    old, new = outcomes
    gains = new.is_named_right - old.is_named_right
    interval = np.clip(resampled_interval(sums_by_identity(known, gains)), -1, 1).tolist()
    is_clearly_worse = interval[1] < 0 or _ranks_clearly_worse(outcomes, known)
    if new.is_accepted.sum() > old.is_accepted.sum():
        least, _ = share_interval(sums_by_identity(strangers, new.is_accepted))
        is_clearly_worse |= least > settings.false_accept_rate
    figures = (
        Figures(
            float(each.is_first.mean()),
            float(each.precision.mean()),
            float(each.is_named_right.mean()),
            float(each.is_accepted.mean()) if len(strangers) else None,
        )
        for each in outcomes
    )
    return ModelComparison(
        images=0,
        is_fair=True,
        old=next(figures),
        new=next(figures),
        is_clearly_worse=is_clearly_worse,
        is_worse=is_clearly_worse or bool(-gains.sum() > max(1, _TOLERATED_FALL * len(known))),
        photos=len(known),
        strangers=len(strangers),
        gain=float(gains.mean()),
        gain_interval=interval,
    )


def _ranks_clearly_worse(outcomes: Sequence[_Outcome], known: Integers) -> bool:
    old, new = outcomes
    sums = (sums_by_identity(known, each.precision) for each in outcomes)
    return bool(new.is_first.mean() < old.is_first.mean() and is_clearly_better(*sums))


def _lacks_gain_on_reviewed(found: ModelComparison) -> bool:
    """The present model named hardly any of them, so a worse one cannot name fewer."""
    old, new, gain = found.old, found.new, found.gain or 0
    differences = gain, new.recall_at_1 - old.recall_at_1, new.map - old.map
    if 2 * found.reviewed <= found.photos or max(map(abs, differences)) < _TOLERATED_FALL:
        return False
    low, _ = found.gain_interval or (0, 0)
    return new.recall_at_1 < old.recall_at_1 or (low <= 0 and gain < _GAIN_ON_REVIEWED)


def _sentences(found: ModelComparison, is_given: bool, calibration: Calibration) -> Iterator[str]:
    old, new, photos = found.old, found.new, counted(found.photos, "photo")
    low, high = found.gain_interval or (0, 0)
    which = f"{photos} of --on" if is_given else f"{photos} that neither model trained on"
    yield (
        f"On {which}, the share named goes from {old.named:.1%} to {new.named:.1%} (95% interval "
        f"of the change: {100 * low:+.0f} to {100 * high:+.0f} points). Recall@1 goes from "
        f"{old.recall_at_1:.1%} to {new.recall_at_1:.1%}, and mAP from {old.map:.1%} to "
        f"{new.map:.1%}."
    )
    if found.strangers:
        yield (
            f"Of {counted(found.strangers, 'photo')} of strangers, the share named goes from "
            f"{old.strangers_named:.1%} to {new.strangers_named:.1%}, where "
            f"{percent(calibration.false_accept_rate)} is allowed."
        )
    if found.reviewed:
        yield (
            f"{found.reviewed:,} of them went to review because the present model was unsure of "
            "them. That flatters any other model, so it must do better on them, and may still be "
            "no better in use. --on DATA can tell."
        )
    if calibration.basis == "guess":
        yield (
            "With the new model the threshold is a cautious guess. `nearkin gallery calibrate "
            "--strangers DATA` mends that."
        )
    if low <= 0 and not found.is_worse:
        yield "That is no clear gain."
