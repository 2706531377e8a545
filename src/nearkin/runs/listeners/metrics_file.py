"""Writing a run's `metrics.jsonl`."""

from typing import Any

from nearkin.distributed.collectives import on_leader
from nearkin.distributed.ranks import is_leader
from nearkin.files import sync
from nearkin.runs.run_folder import RunFolder
from nearkin.training.events import (
    Measured,
    RoundBegun,
    RunEvent,
    SavingCheckpoint,
    Started,
    StepTaken,
)


class MetricsFile:
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def __call__(self, event: RunEvent) -> None:
        run = self._run
        match event:
            case Started(is_resumed=True):
                on_leader(lambda: run.rewind_metrics(event.step))
            case StepTaken(is_logged=True) if is_leader():  # the other ranks need not wait
                run.append_metrics({"step": event.step, **event.metrics})
            case RoundBegun() if event.metrics:
                self._append({"before_step": event.step + 1, "round": event.metrics})
            case Measured():
                self._append({"after_step": event.step, event.kind: event.metrics})
            case SavingCheckpoint():
                on_leader(lambda: sync(run.metrics))

    def _append(self, line: dict[str, Any]) -> None:
        on_leader(lambda: self._run.append_metrics(line))
