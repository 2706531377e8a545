"""Scoring a trial, and ending it early if it is losing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearkin.distributed.collectives import on_leader
from nearkin.files import read_json, write_json
from nearkin.metrics.intervals import is_clearly_better
from nearkin.metrics.retrieval import identity_sums
from nearkin.runs.trial_log import Scores
from nearkin.training.events import Events, RunEvent, Validated

_METRICS = ("map", "recall_at_1")


@dataclass
class TrialScores:
    """Writes each validation to `path`. `leader` has the scores of the best trial so far."""

    events: Events
    path: Path
    leader: Scores

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, Validated):
            return
        measured = event.measured
        sums = {
            name: identity_sums(measured.comparison, measured.rankings, name) for name in _METRICS
        }
        on_leader(lambda: self._add(event.step, {k: v.tolist() for k, v in sums.items()}))
        theirs = self.leader.get(str(event.step))
        if theirs and is_clearly_better(np.array(theirs["map"]), sums["map"]):
            self.events.request_stop()

    def _add(self, step: int, sums: dict[str, list[list[float]]]) -> None:
        earlier = read_json(self.path) if self.path.exists() else {}
        write_json(self.path, earlier | {str(step): sums})
