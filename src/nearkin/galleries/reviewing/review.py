"""The review queue as users hold it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.data.images.decoding import Unreadable
from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.errors import require, require_count
from nearkin.galleries import editing
from nearkin.galleries.adding import read_incoming
from nearkin.galleries.backend import Change, ChangeKind, Integers, NotEnrolled, View
from nearkin.galleries.deciding.answers import Query, Question
from nearkin.galleries.finding import as_enrolled
from nearkin.galleries.inputs import as_list, label_texts
from nearkin.galleries.originals import Originals
from nearkin.galleries.reviewing.cases import case_of, sample_of, set_dismissed
from nearkin.galleries.reviewing.desk import Desk
from nearkin.galleries.reviewing.giving import give
from nearkin.galleries.reviewing.keeping import as_images, overdue, read_waiting
from nearkin.galleries.reviewing.notes import read_notes, write_notes
from nearkin.kernels.spans import spans
from nearkin.records import as_dict

_CANDIDATES = 5
_MOST_ASKED = 3  # photos of a group, as matching their details takes a while
_UPLOADS_AT_A_TIME = 16


class Access(NamedTuple):
    """What a gallery lends to its review. See `Gallery.acting` for `only_if`."""

    desk: Desk
    changing: Callable[[ChangeKind], AbstractContextManager[Change]]
    only_if: Callable[[View], object] | None


class Review:
    """What a gallery wants a person to look at. Get it as `gallery.review`.

    A waiting photo has a negative id, and names nothing until it is enrolled.
    """

    def __init__(self, access: Access) -> None:
        self._desk, self._changing, self._only_if = access

    def add(self, data: Data, *, whole: bool = False, **reading: Any) -> dict[str, Any]:
        """Put photos in the queue, whatever their labels. They wait until they are answered.

        Args:
            data: DATA, an `embed` folder of the same model, a list of those, or images.
            whole: the images are cropped already, so the gallery's detector is left out.

        Returns:
            How many were `queued`, `already_queued` or `already_enrolled`, and `skipped_images`.
        """
        batches = read_incoming(data, None, ReadOptions.parse(**reading))
        with self._noting() as change:
            return as_dict(give(self._desk, change, batches, whole))

    def cases(self, limit: int = 20, offset: int = 0) -> dict[str, Any]:
        """The most useful ones.

        Returns:
            The `total` number of cases, that of waiting `photos`, and the `cases`. Each has a
            `kind`, a `key`, `ids` and `identities`. "photos" has the ids of a group of waiting
            photos. "suspect" has that of an enrolled image, with its identity and a likelier one.
            "split" has two identities that seem to be one.
        """
        require_count("limit", limit)
        require(offset >= 0, f"offset must be 0 or more; got {offset!r}.")

        def read(view: View) -> dict[str, Any]:
            doubts = self._desk.agenda.doubts(view)
            return {
                "total": len(doubts),
                "photos": sum(len(each.ids) for each in doubts if each.kind == "photos"),
                "cases": [as_dict(case_of(view, each)) for each in doubts[offset : offset + limit]],
            }

        return self._desk.backend.read(read)

    def candidates(self, ids: Iterable[int] | int) -> dict[str, Any]:
        """Who some waiting photos show, taken together, as the gallery now stands.

        Returns:
            The `label` or None, the `confidence`, and the `candidates`. Each has its `label`, its
            `score`, its number of `images`, and the `ids` of those that look most like the photos.
        """
        return self._desk.backend.read(partial(self._candidates, as_list(ids)))

    def enrol(self, ids: Iterable[int] | int, labels: object) -> int:
        """Enrol waiting photos under one label, or one for each. `Gallery.undo` puts them back."""
        numbers = as_list(ids)
        texts = label_texts(labels, len(numbers))
        with self._changing("add") as change:
            waiting = waiting_ids(change, numbers)
            spelling = as_enrolled(change, texts)
            for span in spans(len(waiting), _UPLOADS_AT_A_TIME):
                _enrol(change, waiting[span], [spelling[text] for text in texts[span]])
        return len(numbers)

    def discard(self, ids: Iterable[int] | int) -> int:
        """Take waiting photos out of the queue. For ten minutes, `restore` brings them back."""
        with self._noting() as change:
            change.erase(overdue(change, None))
            return _set_discarded(change, waiting_ids(change, as_list(ids)), time.time())

    def restore(self, ids: Iterable[int] | int) -> int:
        """Bring back photos that were discarded."""
        with self._noting() as change:
            found = waiting_ids(change, as_list(ids), or_discarded=True)
            return _set_discarded(change, found, None)

    def dismiss(self, key: str) -> None:
        """Say that the labels of a suspect or a split are right, so that it is not asked again."""
        with self._noting() as change:
            set_dismissed(change, key, True)

    def reopen(self, key: str) -> None:
        """Take back `dismiss`."""
        with self._noting() as change:
            set_dismissed(change, key, False)

    def _candidates(self, numbers: list[int], view: View) -> dict[str, Any]:
        ids = waiting_ids(view, numbers)[:_MOST_ASKED]
        vectors, originals = view.vectors(ids), Originals.of(view, ids)
        try:
            queries = [Query(v, image=originals.best(place)[0]) for place, v in enumerate(vectors)]
        except Unreadable:
            queries = list(map(Query, vectors))
        question = Question(_CANDIDATES, (), None, together=True)
        answer = self._desk.decider.answer(view, queries, question)[0]
        samples = (
            replace(sample_of(view, each.id, vectors.sum(0), "photos"), score=each.score)
            for each in answer.candidates
        )
        verdict = {"label": answer.label, "confidence": answer.confidence}
        return verdict | {"candidates": list(map(as_dict, samples))}

    @contextmanager
    def _noting(self) -> Iterator[Change]:
        """A change that alters no answer, and so has no line in the history."""
        with self._desk.backend.change("queue") as change:
            if self._only_if is not None:
                self._only_if(change)
            yield change


def waiting_ids(view: View, numbers: Sequence[int], or_discarded: bool = False) -> Integers:
    """Checked, in the order given."""
    require(numbers, "Give the id of at least one waiting photo.")
    waiting = set(view.pile("review").tolist())
    absent = [n for n in numbers if not isinstance(n, int | np.integer) or n not in waiting]
    if not absent and not or_discarded:
        notes = read_notes(view, np.array(numbers, np.int64))
        absent = [number for number, note in zip(numbers, notes, strict=True) if note.discarded]
    if absent:
        raise NotEnrolled(
            f"No photo with the id {absent[0]!r} waits for review. Somebody may have answered for "
            "it, or it has expired."
        )
    require(len(set(numbers)) == len(numbers), "An id is given twice.")
    return np.array(numbers, np.int64)


def _enrol(change: Change, ids: Integers, labels: Sequence[str]) -> None:
    """A photo that has been enrolled meanwhile gets the label, and is not enrolled twice."""
    new = []
    for photo, label in zip(read_waiting(change, ids), labels, strict=True):
        if len(enrolled := change.find("digest", [photo.entry.digest])):
            editing.move(change, enrolled, label)
            continue
        entry = photo.entry._replace(record=photo.entry.record._replace(label=label))
        new.append(photo._replace(entry=entry, note=replace(photo.note, reviewed=time.time())))
    if new:
        change.add(as_images(new))
    change.erase(ids)


def _set_discarded(change: Change, ids: Integers, when: float | None) -> int:
    write_notes(change, ids, [replace(note, discarded=when) for note in read_notes(change, ids)])
    return len(ids)
