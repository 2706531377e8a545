"""The trials that a run has made so far, as `trials/trials.json` keeps them."""

import shutil
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.distributed.messages import on_leader
from nearkin.errors import require
from nearkin.files import check_format_version, read_json, write_json
from nearkin.metrics.intervals import Floats, mean_of_queries
from nearkin.metrics.picking import optimism
from nearkin.progress import log
from nearkin.records import JsonObject, as_dict
from nearkin.runs.run_folder import RunFolder
from nearkin.settings.request import Values
from nearkin.settings.values import flag

FORMAT, FORMAT_VERSION = "nearkin-trials", 1

Sums = dict[str, list[list[float]]]  # `sums_by_identity` of each metric
Scores = dict[str, Sums]  # for each step that was validated

_COMPLETE = ("adopted", "no clear gain")


@dataclass(frozen=True)
class TrialSummary:
    """One that failed has no figures."""

    title: str
    flags: str
    outcome: str
    recall_at_1: float | None
    map: float | None


@dataclass(frozen=True)
class Trial:
    """`changes` are to the user's settings, and `settings` are all that the trial resolved."""

    title: str
    changes: Values
    outcome: str
    seconds: float = 0.0
    settings: Values = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in self.changes.items():  # JSON has no tuples
            self.changes[name] = tuple(value) if isinstance(value, list) else value

    @property
    def flags(self) -> str:
        return " ".join(_as_flag(name, value) for name, value in self.changes.items())

    def final(self, metric: str) -> Floats:
        return np.array(self.scores[max(self.scores, key=int)][metric])

    @property
    def summary(self) -> TrialSummary:
        means = (
            float(mean_of_queries(self.final(name).sum(0))) if self.scores else None
            for name in ("recall_at_1", "map")
        )
        return TrialSummary(self.title, self.flags, self.outcome, *means)


@dataclass
class TrialLog:
    """`identity` is what must stay the same for the trials to resume."""

    run: RunFolder
    identity: JsonObject
    done: list[Trial] = field(default_factory=list)
    is_finished: bool = False

    @staticmethod
    def read(run: RunFolder) -> "TrialLog | None":
        if not run.trials_file.exists():
            return None
        stored = read_json(run.trials_file)
        check_format_version(run.trials_file, stored.get("format_version"), FORMAT_VERSION)
        done = [Trial(**trial) for trial in stored["trials"]]
        return TrialLog(run, stored["identity"], done, stored["finished"])

    @staticmethod
    def open(run: RunFolder, identity: JsonObject) -> "TrialLog":
        trials = TrialLog.read(run) or TrialLog(run, identity)
        require(
            trials.identity == identity,
            f"The trials in {run.path} were started with other data or settings. Use the earlier "
            "ones to resume them, or a new --out.",
        )
        trials._write()
        return trials

    @property
    def winner(self) -> Trial:
        return [trial for trial in self.done if trial.outcome == "adopted"][-1]

    @property
    def next_folder(self) -> RunFolder:
        return RunFolder(self.run.trials / str(len(self.done) + 1))

    def optimism(self) -> float:
        """By how much picking among the trials flatters Recall@1 on their validation images."""
        complete = [trial for trial in self.done if trial.outcome in _COMPLETE]
        return optimism(
            *([trial.final(name) for trial in complete] for name in ("map", "recall_at_1"))
        )

    def add(self, trial: Trial) -> None:
        """Collective. The trial's checkpoints are of no more use."""
        folder = self.next_folder.path
        self.done.append(trial)
        on_leader(self._write)
        on_leader(lambda: shutil.rmtree(folder, ignore_errors=True))
        score = f"mAP {trial.summary.map:.1%}, " if trial.scores else ""
        log.info(f"Trial {len(self.done)}, {trial.title}: {score}{trial.outcome.rstrip('.')}.")

    def finish(self) -> None:
        """Collective."""
        self.is_finished = True
        on_leader(self._write)

    def _write(self) -> None:
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "finished": self.is_finished,
            "trials": list(map(as_dict, self.done)),
        }
        write_json(self.run.trials_file, stored)


def _as_flag(name: str, value: Any) -> str:
    if value is True:
        return flag(name)
    if isinstance(value, tuple):
        return f"{flag(name)} {'x'.join(map(str, value))}"
    return f"{flag(name)} {value:.3g}" if isinstance(value, float) else f"{flag(name)} {value}"
