"""Users' own functions, called as a run goes on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from nearkin.errors import InputError
from nearkin.training import events as run_events


class Event:
    """What a callback of `nearkin.train` is called with. nearkin creates these.

    Attributes:
        kind: "start", "round", "step", "health", "validation", "probe", "checkpoint" or "end".
            Later releases may add kinds.
        step: the number of steps that have been taken.
        metrics: what was measured, under the names that `metrics.jsonl` uses. It may be empty.
        model: the module that is training. Read it, and do not change it.
        run: the run folder.
    """

    kind: str
    step: int
    metrics: Mapping[str, Any]
    model: nn.Module
    run: Path
    _request_stop: Callable[[], None]

    def stop(self) -> None:
        """Validate, save and return when this step is over. The same call resumes the run."""
        self._request_stop()

    def __repr__(self) -> str:
        return f"Event({self.kind!r}, step={self.step}, metrics={self.metrics})"


Callback = Callable[[Event], object]


def check_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError("callbacks must be a list of functions, each taking a nearkin.Event.")
    return listed


@dataclass
class Callbacks:
    """For one rank only."""

    events: run_events.Events
    callbacks: Sequence[Callback]
    model: nn.Module
    run: Path

    def __call__(self, happened: run_events.RunEvent) -> None:
        kind = _kind_of(happened)
        if kind is None:
            return
        event = Event()
        event.kind = kind
        event.step = happened.step
        event.metrics = dict(getattr(happened, "metrics", {}))
        event.model = self.model
        event.run = self.run
        event._request_stop = self.events.request_stop
        for callback in self.callbacks:
            callback(event)


_KINDS = {
    run_events.Started: "start",
    run_events.RoundBegun: "round",
    run_events.StepTaken: "step",
    run_events.CheckpointSaved: "checkpoint",
    run_events.Ended: "end",
}


def _kind_of(event: run_events.RunEvent) -> str | None:
    if isinstance(event, run_events.Measured):
        return None if event.kind == "seconds" else event.kind
    return _KINDS.get(type(event))
