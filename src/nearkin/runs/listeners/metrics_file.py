"""Writing a run's `metrics.jsonl`."""

from dataclasses import dataclass

from nearkin.distributed.messages import on_leader
from nearkin.distributed.ranks import is_leader
from nearkin.files import sync
from nearkin.records import JsonObject
from nearkin.runs.results import Results
from nearkin.training.events import (
    Measured,
    RoundBegun,
    RunEvent,
    SavingCheckpoint,
    Started,
    StepTaken,
)


@dataclass
class MetricsFile:
    results: Results

    def __call__(self, event: RunEvent) -> None:
        match event:
            case Started(is_resumed=True):
                on_leader(lambda: self.results.rewind(event.step))
            case StepTaken(is_logged=True) if is_leader():  # the other ranks need not wait
                self.results.add_line({"step": event.step, **event.metrics})
            case RoundBegun() if event.metrics:
                self._append({"before_step": event.step + 1, "round": event.metrics})
            case Measured():
                self._append({"after_step": event.step, event.kind: event.metrics})
            case SavingCheckpoint():
                on_leader(lambda: sync(self.results.run.metrics))

    def _append(self, line: JsonObject) -> None:
        on_leader(lambda: self.results.add_line(line))
