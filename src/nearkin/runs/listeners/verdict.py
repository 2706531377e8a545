"""Judging the kept model when training ends: what it will score and name in use."""

from dataclasses import dataclass, replace
from typing import Any

from nearkin.distributed.messages import on_leader
from nearkin.evaluation.estimating import embed_distractors, estimate
from nearkin.evaluation.grouping import warn_of_bursts
from nearkin.evaluation.validating import Measurement, ValidationImages
from nearkin.metrics.intervals import within_shares
from nearkin.models.model_file import copy_model
from nearkin.planning.plan import Plan
from nearkin.records import as_dict
from nearkin.runs.listeners.selection import load_kept_model
from nearkin.runs.outcomes import Expectation, Naming
from nearkin.runs.results import Results
from nearkin.training.events import Ended, Events, Judged, ModelKept, RunEvent


@dataclass
class Verdict:
    events: Events
    results: Results
    plan: Plan[Any]
    images: ValidationImages
    _kept: ModelKept | None = None

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, ModelKept):
            self._kept = event
        elif isinstance(event, Ended):
            kept = self._kept
            self._judge(kept if kept and kept.step == event.step else self._measure_again())

    def _measure_again(self) -> ModelKept:
        """The kept model is an earlier one, whose weights training has since changed."""
        model = load_kept_model(self.results.run, self.plan.setup.embedder)
        step = on_leader(lambda: self.results.kept.step if self.results.kept else 0)
        kept = ModelKept(step, model, self.images.measure(model))
        self.events.announce(kept)
        return kept

    def _judge(self, kept: ModelKept) -> None:
        measured = kept.measured
        assert measured is not None
        training = self.plan.split.training
        distractors = embed_distractors(kept.model, measured, training)
        estimated = estimate(measured, training, distractors)
        self.events.announce(Judged(kept.step, measured, distractors))
        has_bursts = measured.gallery is None and warn_of_bursts(*measured.queries)
        naming = on_leader(lambda: self._store_decision(measured))
        expected = Expectation(
            **vars(estimated), step=kept.step, has_bursts=has_bursts, naming=naming
        )
        on_leader(lambda: self.results.save_expected(self._allowing_for_trials(expected)))

    def _store_decision(self, measured: Measurement) -> Naming | None:
        """In the kept model, for galleries whose own identities cannot play the strangers."""
        calibration = measured.calibrate(self.plan.trained)
        if calibration is None:
            return None
        path = self.results.run.model
        copy_model(path, path, decision=as_dict(calibration))
        if (outlook := calibration.outlook) is None:
            return None
        return Naming(
            outlook.named,
            outlook.named_interval,
            calibration.false_accept_rate,
            with_details=calibration.detailed is not None,
            is_hopeful=calibration.is_hopeful,
        )

    def _allowing_for_trials(self, expected: Expectation) -> Expectation:
        """The same images chose the settings, which flatters them."""
        if self.results.trials is None:
            return expected
        optimism = self.results.trials.optimism()
        figures = [expected.recall_at_1, *expected.recall_at_1_interval]
        recall, *span = within_shares([figure - optimism for figure in figures])
        return replace(expected, recall_at_1=recall, recall_at_1_interval=span, optimism=optimism)
