"""The index of all details of a gallery. It is a cache, which catches up with each change."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearkin.errors import InputError
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import Backend, Change, Integers, View
from nearkin.galleries.deciding.details import ImageDetails
from nearkin.matching.features import Features
from nearkin.matching.index import DetailIndex
from nearkin.matching.index_file import load_index, read_notes, save_index
from nearkin.progress import log
from nearkin.retrieval.weights import DEFAULT_WEIGHT, Weight

CACHE_FILE = "details.safetensors"
_UNSAVED_SHARE = 0.05  # of an index; when more is new, its file is written again
_DEFAULT_WEIGHT = Weight(DEFAULT_WEIGHT, "default")


@dataclass(frozen=True)
class _Reread:
    """An index reads its images twice, and all their details might not fit the memory."""

    details: ImageDetails
    ids: Integers

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Features]:
        return self.details.of(self.ids)


@dataclass(frozen=True)
class EnrolledDetails:
    """Attributes:
    ids: of the index's images, rising.
    fitted_on: how many images the cells were fitted on.
    weight, space_id: version 1 fitted a weight that ranks by cosine and details, for a model.
    """

    index: DetailIndex
    ids: Integers
    fitted_on: int
    weight: Weight = _DEFAULT_WEIGHT
    space_id: str = ""

    def within(self, view: View) -> "EnrolledDetails":
        """Without the images that have been removed."""
        is_kept = view.are_enrolled(self.ids)
        if is_kept.all():
            return self
        return replace(self, index=self.index.keeping(is_kept), ids=self.ids[is_kept])


class DetailsCache:
    """The index of one open gallery, in memory and in a file. Threads may share it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = ThreadLock()
        self._details: EnrolledDetails | None = None
        self._newest = (0, "")  # the id and the digest of its last image
        self._token = ""  # of the committed state that it is known to be of
        self._saved = 0  # images in the file

    def of(self, view: View, source: ImageDetails | None = None) -> EnrolledDetails:
        """Of all enrolled images. The cells are fitted again when those have doubled."""
        with self._lock:
            if self._details and self._token == view.state.token and not isinstance(view, Change):
                return self._details
            details = _brought_up_to_date(self._known(view), view, source or ImageDetails(view))
            self._hold(view, details)
            if not isinstance(view, Change):
                self._token = view.state.token
                self._save_if_due(view, details)
            return details

    @contextmanager
    def through_change(self, may_erase: bool) -> Iterator[None]:
        """Erasing drops the file. Details that version 1 found may be nowhere else."""
        if may_erase:
            self._backend.read(self._trim)
        yield
        if self._details:
            self._backend.read(self._trim)

    def weight(self, view: View) -> Weight:
        """After `of`."""
        details = self._details
        is_fitted = details and details.space_id == view.state.model.space_id
        return details.weight if details and is_fitted else _DEFAULT_WEIGHT

    def forget(self) -> None:
        self._details = None

    def _trim(self, view: View) -> None:
        with self._lock:
            self._hold(view, known := self._known(view))
            if known:
                self._save_if_due(view, known)

    def _known(self, view: View) -> EnrolledDetails | None:
        """After a change that failed, or a restore, an id may stand for another image."""
        newest = np.array(self._newest[:1])
        if self._details and self._newest[0] < view.state.next_id:
            entries = view.entries(newest[view.are_enrolled(newest)])
            if all(entry.digest == self._newest[1] for entry in entries):
                return self._details.within(view)
        path = view.cached(CACHE_FILE)
        stored = path and _read_file(path)
        self._saved = len(stored.ids) if stored else 0
        return stored.within(view) if stored else None

    def _hold(self, view: View, details: EnrolledDetails | None) -> None:
        self._token = ""
        self._details = details if details and len(details.ids) else None
        if self._details:
            last = self._details.ids[-1:]
            self._newest = int(last[0]), view.entries(last)[0].digest

    def _save_if_due(self, view: View, details: EnrolledDetails) -> None:
        count = len(details.ids)
        is_stale = not 0 <= count - self._saved <= _UNSAVED_SHARE * count
        if count and (is_stale or view.cached(CACHE_FILE) is None):
            self._backend.cache(CACHE_FILE, view.state, lambda path: _write_file(path, details))
            self._saved = count


def _brought_up_to_date(
    known: EnrolledDetails | None, view: View, source: ImageDetails
) -> EnrolledDetails:
    ids = view.ids()
    if (
        known
        and len(ids) <= 2 * known.fitted_on
        and np.array_equal(known.ids, ids[: len(known.ids)])
    ):
        new = ids[len(known.ids) :]
        return (
            replace(known, index=known.index.extended(_Reread(source, new)), ids=ids)
            if len(new)
            else known
        )
    source.remember(ids[~view.has("details", ids)])
    return EnrolledDetails(DetailIndex.build(_Reread(source, ids)), ids, len(ids))


def _read_file(path: Path) -> EnrolledDetails | None:
    try:
        index = load_index(path)
        notes = json.loads(read_notes(path))
        ids = np.array(notes["ids"], np.int64)
        if len(ids) != index.images:
            raise ValueError("its list of images does not fit it")
        weight = Weight(*notes["weight"])
        return EnrolledDetails(index, ids, notes["fitted_on"], weight, notes["space_id"])
    except (InputError, KeyError, TypeError, ValueError) as error:
        log.warning(f"{path} cannot be used, so the details will be indexed again. {error}")
        return None


def _write_file(path: Path, details: EnrolledDetails) -> None:
    notes = {
        "ids": details.ids.tolist(),
        "weight": details.weight,
        "fitted_on": details.fitted_on,
        "space_id": details.space_id,
    }
    save_index(path, details.index, json.dumps(notes))
