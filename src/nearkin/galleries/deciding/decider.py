"""What the rest of a gallery asks of this package."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from nearkin.data.images.sources import StoredImage
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import (
    MOVED,
    Backend,
    Change,
    ChangeKind,
    Event,
    Integers,
    Json,
    State,
    View,
)
from nearkin.galleries.deciding.answers import Answer, Query, Question, answer
from nearkin.galleries.deciding.calibrating import Calibrator
from nearkin.galleries.deciding.calibration import (
    DECISION,
    DEFAULT_RATE,
    Calibration,
    DetailsChoice,
    Precedent,
)
from nearkin.galleries.deciding.details import ImageDetails, drop_details
from nearkin.galleries.deciding.details_cache import DetailsCache
from nearkin.galleries.deciding.judging import Details, Judge
from nearkin.galleries.deciding.matchers import Matcher
from nearkin.galleries.deciding.pools import MOST_POOLED, Pool
from nearkin.galleries.deciding.stages import StoredStage
from nearkin.galleries.deciding.suspects import Suspects, find_suspects
from nearkin.galleries.deciding.trials import shuffled
from nearkin.galleries.deciding.upkeep import Recalibration, matcher_of
from nearkin.galleries.history import recording
from nearkin.galleries.models import OpenModel
from nearkin.matching.reading import features_of
from nearkin.records import as_dict, from_dict
from nearkin.retrieval.weights import GalleryDetails, Weight

_STALE_SHARE = 0.05  # of the images or labels; when more have changed, it is calibrated again
_KEEPING_LABELS = ("add", "remove", "bin", "restore", "describe", "calibrate", "stage")
_MOST_FOLLOWED = 100  # changes; after more, all images are read again
_MOST_SCREENED = 200  # new images of one change
_MOST_CHECKED, _MOST_MATCHED = 20_000, 3000  # images, without details and with them
_COSINE_PER_Z = 0.5  # the slope of tanh where answers are in doubt


@dataclass(frozen=True)
class Suspect:
    """An image that looks mislabelled. A stranger's photo that is enrolled has a negative id."""

    id: int
    path: str
    label: str
    likelier_label: str


class _Read(NamedTuple):
    """What answering needs of one state. `last` is its line of history, if it has one."""

    state: State
    last: list[Event]
    calibration: Calibration
    whole: Pool | None

    def leads_to(self, view: View) -> bool:
        """Whether images have only come and gone. In a restored backup, an id may be another's."""
        count = view.state.change - self.state.change + 1
        if view.state.model != self.state.model or not 0 < count <= _MOST_FOLLOWED:
            return False
        lines = view.history(count)
        if not lines or lines[-1:] != self.last:
            return False
        if isinstance(view, Change) and MOVED in view.facts:
            return False
        return all(each.kind in _KEEPING_LABELS and MOVED not in each.facts for each in lines[:-1])


def calibration_of(view: View) -> Calibration:
    stored = view.calibration()
    return Calibration(DECISION) if stored is None else from_dict(Calibration, stored)


def known_suspects(view: View) -> list[Suspect]:
    """Those that the gallery's changes have come upon."""
    return _described(view, _standing(view, calibration_of(view)))


class Decider:
    """One for each open gallery. Threads may share it."""

    def __init__(self, backend: Backend, model: OpenModel) -> None:
        self._backend = backend
        self._model = model
        self._details = DetailsCache(backend)
        self._read: _Read | None = None
        self._reading = ThreadLock()

    def answer(self, view: View, queries: Sequence[Query], question: Question) -> list[Answer]:
        """One for each query, in order."""
        judge = self.judge(view, [query.image for query in queries if query.image], question)
        return answer(view, judge, queries, question.together)

    def judge(self, view: View, images: Sequence[StoredImage], question: Question) -> Judge:
        """Of sightings whose places are among those images. There are none for vectors."""
        calibration, whole = self._read_once(view)
        details = Details(
            of_photos=partial(features_of, images.__getitem__),
            matcher=cache(lambda: matcher_of(view, self._details)),
            weight=cache(lambda: self._weight(view, calibration).value),
            is_forced=question.match_details,
        )
        return Judge(
            StoredStage(view, whole=whole),
            calibration,
            question.k,
            StoredStage(view, where=question.where, whole=whole) if question.where else None,
            question.threshold,
            details if images else None,
        )

    @contextmanager
    def changing(self, kind: ChangeKind) -> Iterator[Change]:
        """A change, at whose end the decision catches up with it."""
        may_erase = kind in ("remove", "calibrate", "bin", "restore", "undo")
        with (
            self._details.through_change(may_erase),
            self._backend.change(kind) as change,
            recording(change, kind),
        ):
            first_new = change.state.next_id
            yield change
            self._catch_up(change, np.arange(first_new, change.state.next_id))

    def calibrate(
        self, change: Change, rate: float | None = None, details: DetailsChoice | None = None
    ) -> None:
        """As the user asks for it. What is not given stays as it was."""
        earlier = calibration_of(change)
        rate, details = rate or earlier.false_accept_rate, details or earlier.details
        settings = replace(earlier, version=DECISION, false_accept_rate=rate, details=details)
        self._calibrate(change, replace(settings, details_measured_on=0))

    def recalibrate(self, change: Change) -> None:
        """After the model or the strangers have changed."""
        self._calibrate(change, replace(calibration_of(change), details_measured_on=0))

    def go_back(self, change: Change, calibration: Json | None, uncalibrated: int) -> None:
        """To a calibration that the gallery once had."""
        had_details = calibration_of(change).detailed is not None
        change.set_calibration(calibration or as_dict(Calibration(DECISION)), uncalibrated)
        if calibration_of(change).detailed:
            ImageDetails(change).keep(change, change.ids())
        elif had_details:
            drop_details(change)
            self._details.forget()

    def suspects(self, view: View) -> list[Suspect]:
        """From a look at every image, or at a sample of a large gallery."""
        calibration = calibration_of(view)
        yardstick = calibration.yardstick
        found = _standing(view, calibration)
        if yardstick is None and view.state.labels > 1:
            precedent = Precedent.of(self._model.of(view).metadata)
            yardstick = Calibrator(StoredStage(view), DEFAULT_RATE, precedent).calibration.yardstick
        if yardstick is not None:
            ids = shuffled(view.ids())[: _MOST_MATCHED if calibration.detailed else _MOST_CHECKED]
            matcher = self._matcher_if_details_count(view, calibration)
            found = find_suspects(StoredStage(view), ids, yardstick, found, matcher)
        return _described(view, found)

    def details(self, view: View) -> GalleryDetails:
        """For ranking all enrolled images."""
        return GalleryDetails(
            self._details.of(view).index, self._weight(view, calibration_of(view))
        )

    def _matcher_if_details_count(self, view: View, calibration: Calibration) -> Matcher | None:
        return matcher_of(view, self._details) if calibration.detailed else None

    def _weight(self, view: View, calibration: Calibration) -> Weight:
        if calibration.detailed:
            return Weight(_COSINE_PER_Z * calibration.detailed.rule.ranking_details, "gallery")
        if calibration.details_measured_on:
            return Weight(0.0, "gallery")
        return self._details.weight(view)

    def _read_once(self, view: View) -> tuple[Calibration, Pool | None]:
        with self._reading:
            known = self._read
            if known is None or known.state.token != view.state.token:
                whole = self._whole(view)
                known = self._read = _Read(view.state, view.history(1), calibration_of(view), whole)
        return known.calibration, known.whole

    def _whole(self, view: View) -> Pool | None:
        """Of a small gallery. Reading all its images after each change would stall a server."""
        if view.state.images > MOST_POOLED:
            return None
        known = self._read
        return Pool.of(view, view.ids(), known.whole if known and known.leads_to(view) else None)

    def _calibrate(self, change: Change, settings: Calibration) -> None:
        metadata = self._model.of(change).metadata
        change.set_calibration(
            as_dict(Recalibration(change, metadata, self._details, settings).run())
        )

    def _catch_up(self, change: Change, new: Integers) -> None:
        calibration, state = calibration_of(change), change.state
        standing = _standing(change, calibration)
        if (
            state.uncalibrated > _STALE_SHARE * state.images
            or abs(state.labels - calibration.enrolled_labels) > _STALE_SHARE * state.labels
            or len(standing) < len(calibration.suspects)
        ):
            self._calibrate(change, calibration)
            calibration = calibration_of(change)
            standing = _standing(change, calibration)
        elif calibration.detailed:
            ImageDetails(change).keep(change, new)
        if calibration.yardstick and 0 < len(new) <= _MOST_SCREENED and state.images <= MOST_POOLED:
            matcher = self._matcher_if_details_count(change, calibration)
            stage = StoredStage(change, whole=self._whole(change))
            found = find_suspects(stage, new, calibration.yardstick, standing, matcher)
            if found != standing:
                noted = replace(calibration, suspects=[list(pair) for pair in found.items()])
                change.set_calibration(as_dict(noted), change.state.uncalibrated)


def _standing(view: View, calibration: Calibration) -> Suspects:
    """Without the pairs that have since been removed, or given one label."""
    pairs = np.array(calibration.suspects, np.int64).reshape(-1, 2)
    if not len(pairs):
        return {}
    is_there = view.are_enrolled(pairs[:, 0]) | np.isin(pairs[:, 0], view.strangers())
    pairs = pairs[is_there & view.are_enrolled(pairs[:, 1])]
    return dict(pairs[view.identities(pairs[:, 0]) != view.identities(pairs[:, 1])].tolist())


def _described(view: View, suspects: Suspects) -> list[Suspect]:
    ids, likes = np.array(list(suspects.items()), np.int64).reshape(-1, 2).T
    return [
        Suspect(number, entry.record.path, entry.record.label, like.record.label)
        for number, entry, like in zip(
            ids.tolist(), view.entries(ids), view.entries(likes), strict=True
        )
    ]
