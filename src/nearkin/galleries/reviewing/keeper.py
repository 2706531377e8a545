"""A server's thread that stores photos for review, so that no answer waits for the disk."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.sources import StoredImage
from nearkin.errors import NearkinError
from nearkin.galleries.backend import Backend, StoredModel, View
from nearkin.galleries.deciding.answers import Answer, Query
from nearkin.galleries.deciding.decider import calibration_of
from nearkin.galleries.originals import file_of
from nearkin.galleries.reviewing.keeping import (
    Digests,
    Limits,
    from_upload,
    keep,
    needs_review,
    overdue,
    without_erased,
)
from nearkin.progress import hide_progress, log
from nearkin.wording import counted

_MOST_BYTES_IN_HAND = 200e6
_BATCH_SECONDS = 0.25  # each write costs a sync, and each look at the limits reads all notes
_SWEEP_SECONDS = 60


class _Asked(NamedTuple):
    model: StoredModel
    image: StoredImage
    query: Query
    answer: Answer
    size: int


class Keeper:
    """One for each open gallery. It does nothing unless it is `running`."""

    def __init__(self, backend: Backend, digests: Digests) -> None:
        self._digests = digests
        self.limits: Limits | None = None
        self._backend = backend
        self._asked: SimpleQueue[_Asked] = SimpleQueue()
        self._counting = threading.Lock()
        self._bytes_in_hand = self._missed = 0

    @contextmanager
    def running(self, limits: Limits | None) -> Iterator[None]:
        """Without limits it keeps nothing, and only erases what was discarded."""
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(stop,), name="review", daemon=True)
        self.limits = limits
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.limits = None

    def offer(self, view: View, queries: Sequence[Query], answers: Sequence[Answer]) -> None:
        """Returns at once. Photos that come faster than they can be stored are counted and lost."""
        if self.limits is None:
            return
        rate = calibration_of(view).false_accept_rate
        for query, answer in zip(queries, answers, strict=True):
            if not isinstance(image := query.image, StoredImage) or not needs_review(answer, rate):
                continue
            size = len(file_of(image))
            with self._counting:
                if self._bytes_in_hand + size > _MOST_BYTES_IN_HAND:
                    self._missed += 1
                    continue
                self._bytes_in_hand += size
            self._asked.put(_Asked(view.state.model, image, query, answer, size))

    def _run(self, stop: threading.Event) -> None:
        hide_progress()
        next_sweep, is_last = 0.0, False
        while not is_last:
            is_last = stop.wait(_BATCH_SECONDS)
            batch = self._take_all()
            try:
                if batch:
                    self._store(batch)
                elif time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + _SWEEP_SECONDS
                    self._sweep()
            except NearkinError as error:
                log.warning(f"The review queue could not be brought up to date. {error}")
            with self._counting:
                self._bytes_in_hand -= sum(each.size for each in batch)
                missed, self._missed = self._missed, 0
            if missed:
                log.warning(f"{counted(missed, 'photo')} came too fast to be kept for review.")

    def _take_all(self) -> list[_Asked]:
        batch = []
        with suppress(Empty):
            while True:
                batch.append(self._asked.get_nowait())
        return batch

    def _store(self, batch: list[_Asked]) -> None:
        photos = []
        for each in batch:
            with suppress(Unreadable):
                photos.append((each.model, from_upload(each.image, each.query, each.answer)))
        with self._backend.change("queue") as change:
            # Meanwhile an upgrade may have outdated a vector, or a removal erased who it showed.
            current = [photo for model, photo in photos if model == change.state.model]
            keep(change, without_erased(change, current), self._digests)
            change.erase(overdue(change, self.limits))

    def _sweep(self) -> None:
        if len(self._backend.read(lambda view: overdue(view, self.limits))):
            with self._backend.change("queue") as change:
                change.erase(overdue(change, self.limits))
