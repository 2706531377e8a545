"""Choosing which model a run keeps."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.distributed.messages import failing_together, on_leader
from nearkin.evaluation.validating import Measurement
from nearkin.files import copy_file
from nearkin.metrics.intervals import is_clearly_better
from nearkin.metrics.retrieval import identity_sums
from nearkin.models.agreement import UNMEASURED
from nearkin.models.checkpoint_model import save_finished_weights
from nearkin.models.embedder import Embedder
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import (
    MODEL_FILE,
    read_description,
    read_entries,
    read_weights,
    save_model,
    space_id_of,
)
from nearkin.models.trained_classes import TrainedClasses
from nearkin.models.tuning import merge_lora
from nearkin.models.weight_names import with_current_names
from nearkin.records import as_dict
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.trial_log import Sums
from nearkin.training.events import (
    CheckpointSaved,
    Events,
    ModelKept,
    ModelReady,
    RunEvent,
    Validated,
)
from nearkin.training.method import Method

# Harm can show in either: a ruined model's mAP is noisy, and Recall@1 saturates on easy data.
_COMPARED_METRICS = ("map", "recall_at_1")


@dataclass(frozen=True)
class Lineage:
    """What each model of a run inherits. `space_id` is given if training stays in one space."""

    space_id: str | None
    trained_classes: TrainedClasses

    def metadata(self, model: Embedder, step: int, **measured: Any) -> ModelMetadata:
        return ModelMetadata(
            self.space_id or space_id_of(model),
            step,
            trained_classes=self.trained_classes,
            agreement=UNMEASURED if self.space_id else None,
            **measured,
        )


@dataclass
class KeepLast:
    """For a run that does not validate."""

    events: Events
    results: Results
    lineage: Lineage

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, ModelReady):
            run = self.results.run
            self.results.kept = metadata = self.lineage.metadata(event.model, event.step)
            on_leader(lambda: save_model(run.model, event.model, metadata))
            on_leader(lambda: copy_file(run.model, run.last_model))
            self.events.announce(ModelKept(event.step, event.model))


@dataclass(frozen=True)
class Candidate:
    """A validated model. Its file carries the same, for a resumed run to compare with."""

    metadata: ModelMetadata
    sums: Sums

    @staticmethod
    def read(path: Path) -> "Candidate":
        entries = read_entries(path)
        sums = {x: json.loads(entries.get(f"{x}_by_identity", "[]")) for x in _COMPARED_METRICS}
        return Candidate(read_description(path)[1], sums)

    def save(self, path: Path, model: Embedder) -> None:
        notes = {f"{metric}_by_identity": json.dumps(sums) for metric, sums in self.sums.items()}
        save_model(path, model, self.metadata, notes)

    @property
    def map(self) -> float:
        return float(self.metadata.validation["map"]) if self.metadata.validation else -1.0

    def clearly_beats(self, other: "Candidate") -> bool:
        if len(self.sums["map"]) != len(other.sums["map"]):  # an image has become unreadable
            return self.map > other.map
        return any(
            is_clearly_better(np.array(self.sums[metric]), np.array(other.sums[metric]))
            for metric in _COMPARED_METRICS
        )


@dataclass
class KeepValidated:
    """Saves the last model and the one with the best mAP, and keeps one of them.

    Attributes:
        keep: "last", "best", or "auto" for the last unless the best beats it beyond noise.
        false_accept_rate: of the match threshold, or None to store none.
    """

    events: Events
    results: Results
    lineage: Lineage
    keep: str
    false_accept_rate: float | None

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, Validated):
            return
        step, model, measured = event.step, event.model, event.measured
        rates = None
        if self.false_accept_rate is not None:
            trained = self.lineage.trained_classes
            rates = measured.fit_pair_threshold(self.false_accept_rate, trained, warn=step == 0)
        metadata = self.lineage.metadata(
            model, step, validation=as_dict(measured.metrics), calibration=rates and as_dict(rates)
        )
        last = Candidate(metadata, compared_sums(measured))
        on_leader(lambda: last.save(self.results.run.last_model, model))
        if on_leader(lambda: self._choose(last)) == step:
            self.events.announce(ModelKept(step, model, measured))

    def _choose(self, last: Candidate) -> int:
        """Returns the step of the model that is kept."""
        run = self.results.run
        kept, path = last, run.last_model
        if self.keep != "last":
            if self._best is None or last.map > self._best.map:
                self._best = last
                copy_file(run.last_model, run.best_model)
            if self.keep == "best" or self._best.clearly_beats(last):
                kept, path = self._best, run.best_model
        copy_file(path, run.model)
        self.results.kept = kept.metadata
        return kept.metadata.step

    @cached_property
    def _best(self) -> Candidate | None:
        """At first, what an earlier launch left."""
        run = self.results.run
        if not run.best_model.exists() and run.model.exists():  # a version-1 run kept its best
            copy_file(run.model, run.best_model)
        return Candidate.read(run.best_model) if run.best_model.exists() else None


@dataclass
class CheckpointModel:
    """Lets a checkpoint work as a model, where the saved model differs from the one that trains."""

    method: Method[Any]
    lineage: Lineage

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, CheckpointSaved):
            return
        model = self.method.finished_model()
        if model is self.method.embedder:
            return
        if self.method.frozen_names:
            on_leader(lambda: save_finished_weights(event.folder, model))
        else:
            metadata = self.lineage.metadata(model, event.step)
            on_leader(lambda: save_model(event.folder / MODEL_FILE, model, metadata))


def compared_sums(measured: Measurement) -> Sums:
    comparison, rankings = measured.comparison, measured.rankings
    return {name: identity_sums(comparison, rankings, name).tolist() for name in _COMPARED_METRICS}


def load_kept_model(run: RunFolder, training: Embedder) -> Embedder:
    """Its weights wait on disk, to spare the run a second model in memory. Collective."""
    model = copy.deepcopy(merge_lora(training))
    with failing_together():
        model.load_state_dict(with_current_names(read_weights(run.model), model))
    return model
