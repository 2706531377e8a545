"""What the rest of a gallery asks of this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nearkin.forks import ThreadLock
from nearkin.galleries.backend import Backend, Change, View
from nearkin.galleries.deciding.answers import Answer, Question, answer
from nearkin.galleries.deciding.calibration import Calibration
from nearkin.galleries.deciding.threshold import calibrate
from nearkin.galleries.models import OpenModel
from nearkin.galleries.photos import Photos
from nearkin.records import as_dict, from_dict

if TYPE_CHECKING:
    from nearkin.galleries.deciding.details import EnrolledDetails

_DETAILS_FILE = "details.safetensors"
_STALE_SHARE = 0.05  # of the images or labels; when more have changed, the threshold is set again


@dataclass(frozen=True)
class Suspect:
    """An enrolled image that looks mislabelled."""

    id: int
    path: str
    label: str
    likelier_label: str


def calibration_of(view: View) -> Calibration:
    return from_dict(Calibration, view.calibration() or {})


class Decider:
    """One for each open gallery. Threads may share it."""

    def __init__(self, backend: Backend, model: OpenModel) -> None:
        self._backend = backend
        self._model = model
        self._details: EnrolledDetails | None = None
        self._finding_details = ThreadLock()

    def answer(self, view: View, photos: Photos, question: Question) -> list[Answer]:
        """One for each photo, in order."""
        if question.threshold is None:
            question = replace(question, threshold=calibration_of(view).threshold)
        details = self.details(view) if question.match_details and view.state.images else None
        return answer(view, photos, question, details)

    def calibrate(self, change: Change, rate: float | None = None) -> None:
        """At the end of a change. The rate stays as it was, unless one is given."""
        rate = rate or calibration_of(change).false_accept_rate
        change.set_calibration(as_dict(calibrate(change, self._model.of(change).metadata, rate)))

    def calibrate_if_due(self, change: Change) -> None:
        """At the end of any other change."""
        state = change.state
        new_labels = abs(state.labels - calibration_of(change).enrolled_labels)
        if (
            state.uncalibrated > _STALE_SHARE * state.images
            or new_labels > _STALE_SHARE * state.labels
        ):
            self.calibrate(change)

    def suspects(self, view: View) -> list[Suspect]:
        """The threshold alone doubts no label."""
        return []

    def details(self, view: View) -> "EnrolledDetails":
        from nearkin.galleries.deciding import details  # needs PyTorch

        with self._finding_details:
            known = self._details or self._stored_details(view)
            current = details.brought_up_to_date(known, view, self._model.of(view).metadata)
            self._details = current
        if current is not known:
            self._store_details(view, current)
        return current

    @contextmanager
    def keeping_details(self) -> Iterator[None]:
        """Around a change that may erase. The photos to find them in again may be gone."""
        known = self._backend.read(self._stored_details)
        yield
        if known is not None:
            self._backend.read(lambda view: self._store_details(view, known.within(view)))

    def _stored_details(self, view: View) -> "EnrolledDetails | None":
        if (path := view.cached(_DETAILS_FILE)) is None:
            return None
        from nearkin.galleries.deciding.details import read_details  # needs PyTorch

        return read_details(path)

    def _store_details(self, view: View, details: "EnrolledDetails") -> None:
        from nearkin.galleries.deciding.details import save_details  # needs PyTorch

        if len(details.ids):
            self._backend.cache(_DETAILS_FILE, view.state, lambda path: save_details(path, details))
