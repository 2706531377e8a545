"""Judging the kept model when training ends: what it will score in use."""

import copy
from dataclasses import dataclass
from typing import Any

from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.evaluation.estimating import estimate
from nearkin.evaluation.grouping import warn_of_bursts
from nearkin.evaluation.validating import Measurement, ValidationImages
from nearkin.files import write_json
from nearkin.metrics.intervals import within_shares
from nearkin.models.embedder import Embedder
from nearkin.models.model_file import read_description, read_weights
from nearkin.models.tuning import merge_lora
from nearkin.planning.plan import Plan
from nearkin.records import as_dict
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.trial_log import TrialLog
from nearkin.training.events import Ended, Events, ModelKept, RunEvent, Validated


@dataclass
class Verdict:
    """A listener that writes `verdict.json`, and announces the kept model for the report.

    Unless it `judges`, it only announces.
    """

    events: Events
    run: RunFolder
    plan: Plan[Any]
    images: ValidationImages
    judges: bool
    _latest: Validated | None = None

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, Validated):
            self._latest = event
            if event.step == on_leader(self._kept_step):
                self.events.announce(ModelKept(event.step, event.model, event.measured))
        elif isinstance(event, Ended) and self.judges:
            self._judge(event.step)

    def _kept_step(self) -> int:
        return read_description(self.run.model)[1].step

    def _judge(self, step: int) -> None:
        kept_step = on_leader(self._kept_step)
        model, measured = self._kept_model(kept_step, step)
        split = self.plan.split
        verdict = {
            **as_dict(estimate(model, measured, split.training)),
            "step": kept_step,
            "has_bursts": measured.gallery is None and warn_of_bursts(*measured.queries),
        }
        on_leader(lambda: write_json(self.run.verdict, _allowing_for_trials(verdict, self.run)))

    def _kept_model(self, kept_step: int, step: int) -> tuple[Embedder, Measurement]:
        if self._latest is not None and self._latest.step == kept_step == step:
            return self._latest.model, self._latest.measured
        model = copy.deepcopy(merge_lora(self.plan.setup.embedder))
        with failing_together():
            model.load_state_dict(read_weights(self.run.model))
        measured = self.images.measure(model)
        self.events.announce(ModelKept(kept_step, model, measured))
        return model, measured


def _allowing_for_trials(verdict: dict[str, Any], run: RunFolder) -> dict[str, Any]:
    """The same images chose the settings, which flatters them."""
    trials = TrialLog.read(run)
    if trials is None:
        return verdict
    optimism = trials.optimism()
    figures = [verdict["recall_at_1"], *verdict["recall_at_1_interval"]]
    recall, *interval = within_shares([figure - optimism for figure in figures])
    return verdict | {"recall_at_1": recall, "recall_at_1_interval": interval, "optimism": optimism}
