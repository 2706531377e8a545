"""Scoring a trial, and ending it early if it is losing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearkin.distributed.messages import on_leader
from nearkin.files import write_json
from nearkin.metrics.intervals import is_clearly_better
from nearkin.runs.listeners.selection import compared_sums
from nearkin.runs.trial_log import Scores
from nearkin.training.events import Events, RunEvent, Validated


@dataclass
class TrialScores:
    """Adds each validation to `scores`, and saves those for a resume.

    `leader` has the scores of the best trial so far.
    """

    path: Path
    scores: Scores
    leader: Scores
    events: Events

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, Validated):
            return
        ours = self.scores[str(event.step)] = compared_sums(event.measured)
        on_leader(lambda: write_json(self.path, self.scores))
        theirs = self.leader.get(str(event.step))
        if theirs and is_clearly_better(np.array(theirs["map"]), np.array(ours["map"])):
            self.events.request_stop()
