"""Following a gallery's upgrades without a pause, as a server must.

A thread opens each new model as soon as an upgrade has stored it. If the gallery switches before
that is done, the model that it had goes on answering meanwhile, from the vectors that it made.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from nearkin.galleries.backend import (
    Backend,
    Integers,
    Json,
    Result,
    StoredModel,
    Unavailable,
    Vectors,
    View,
)
from nearkin.galleries.deciding.pools import MOST_POOLED
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.models import OpenModel
from nearkin.galleries.reviewing.keeping import Limits
from nearkin.progress import log

_SECONDS_BETWEEN_LOOKS = 0.5
_PATIENCE_SECONDS = 1.0  # most models open sooner, and the very next answer is then theirs


class _Answering(NamedTuple):
    model: StoredModel
    calibration: Json | None


class ServedGallery(Gallery):
    """An open gallery as a server asks it about photos."""

    def __init__(self, gallery: Gallery) -> None:
        vars(self).update(vars(gallery))
        self.follower = Follower(self._backend, self._model)
        self._backend = cast(Backend, self.follower)

    def state_token(self) -> str:
        """A text that every change replaces."""
        return self.look(lambda view: view.state.token)

    def look(self, use: Callable[[View], Result]) -> Result:
        """At the gallery as it is, whichever model answers."""
        return self.follower.backend.read(use)

    def keeping(self, limits: Limits | None) -> AbstractContextManager[None]:
        """Within it, photos that need a review are kept. Without limits, none are."""
        return self._desk.keeper.running(limits)

    def check_ready(self) -> None:
        """Raise unless a photo would be answered now. It costs one search, and runs no model."""
        stored = self._backend.read(lambda view: view.state.model)
        if not self._model.is_open(stored):
            raise Unavailable("The gallery's model is not open yet.")
        self.identify_vectors(np.ones(stored.dim), k=1)


class Follower:
    """Stands for a back end, whose views it changes only while a new model is being opened."""

    def __init__(self, backend: Backend, models: OpenModel) -> None:
        self.backend = backend
        self._models = models
        self._last: _Answering | None = None
        self._deadline: float | None = None  # of the waiting for a new model
        self._wake = threading.Event()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def read(self, use: Callable[[View], Result]) -> Result:
        return self.backend.read(lambda view: use(self._answerable(view)))

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()
        with self._models.serving():
            self.backend.read(self._look)
            threading.Thread(target=self._follow, args=[stop], name="models", daemon=True).start()
            try:
                yield
            finally:
                stop.set()

    def _follow(self, stop: threading.Event) -> None:
        failure = ""
        while not stop.is_set():
            try:
                self._open_models()
                failure = ""
            except Exception as error:  # the answers fail by themselves, if it matters
                if str(error) != failure:
                    log.warning(f"Cannot follow the gallery's model: {error}")
                failure = str(error)
            self._wake.wait(_SECONDS_BETWEEN_LOOKS)
            self._wake.clear()

    def _open_models(self) -> None:
        """Outside a view, since a change would wait for that."""
        wanted = self.backend.read(self._look)
        for model in wanted:
            find_file = partial(self.backend.read, methodcaller("model_file", model))
            self._models.open(model, find_file)
        self._models.keep_only([*wanted, *([self._last.model] if self._last else [])])

    def _look(self, view: View) -> list[StoredModel]:
        if self._models.is_open(view.state.model):
            self._last, self._deadline = _Answering(view.state.model, view.calibration()), None
        return [view.state.model, *view.staged_models()[-1:]]

    def _answerable(self, view: View) -> View:
        model, last = view.state.model, self._last
        if last is None:  # the thread may not have looked since the first model was opened
            self._look(view)
            return view
        if self._models.is_open(model):
            return view
        self._wake.set()
        deadline = self._deadline = self._deadline or time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_PATIENCE_SECONDS / 50)
            if self._models.is_open(model):
                return view
        return cast(View, _AsBefore(view, last)) if _can_stand_in(last.model, view) else view


def _can_stand_in(model: StoredModel, view: View) -> bool:
    """Not if it would miss an image, or need the index. A large upgrade gives long notice."""
    if model.space_id == view.state.model.space_id:
        return True
    if view.previous() != model or view.state.images > MOST_POOLED:
        return False
    return bool(np.isin(view.ids(), view.staged_ids(model)).all())


class _AsBefore:
    """The present images and labels, as the model before the switch sees them."""

    def __init__(self, view: View, last: _Answering) -> None:
        self._view = view
        self._last = last
        # Another token, or what is worked out from this view would be taken for the gallery's.
        self.state = replace(view.state, model=last.model, token=f"before-{view.state.token}")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)

    def model_file(self) -> Path:
        return self._view.model_file(self._last.model)

    def calibration(self) -> Json | None:
        return self._last.calibration

    def vectors(self, ids: Integers) -> Vectors:
        if self._last.model.space_id == self._view.state.model.space_id:
            return self._view.vectors(ids)
        return self._view.staged_vectors(self._last.model, ids)
