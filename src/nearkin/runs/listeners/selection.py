"""Choosing which model a run keeps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.distributed.collectives import on_leader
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
    save_model,
    space_id_of,
)
from nearkin.models.trained_classes import TrainedClasses
from nearkin.records import as_dict
from nearkin.runs.run_folder import RunFolder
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
    run: RunFolder
    lineage: Lineage

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, ModelReady):
            metadata = self.lineage.metadata(event.model, event.step)
            on_leader(lambda: save_model(self.run.model, event.model, metadata))
            on_leader(lambda: copy_file(self.run.model, self.run.last_model))
            self.events.announce(ModelKept(event.step, event.model))


@dataclass
class KeepValidated:
    """Saves the last model and the one with the best mAP, and keeps one of them.

    Each file carries its own scores, so a resumed run compares with what is really there.

    Attributes:
        keep: "last", "best", or "auto" for the last unless the best beats it beyond noise.
        false_accept_rate: of the match threshold, or None to store none.
    """

    run: RunFolder
    lineage: Lineage
    keep: str
    false_accept_rate: float | None

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, Validated):
            return
        measured = event.measured
        calibration = None
        if self.false_accept_rate is not None:
            trained = self.lineage.trained_classes
            rates = measured.fit_pair_threshold(self.false_accept_rate, trained, event.step == 0)
            calibration = None if rates is None else as_dict(rates)
        metadata = self.lineage.metadata(
            event.model, event.step, validation=as_dict(measured.metrics), calibration=calibration
        )
        notes = {}
        for metric in _COMPARED_METRICS:
            scores = identity_sums(measured.comparison, measured.rankings, metric)
            notes[f"{metric}_by_identity"] = json.dumps(scores.tolist())
        on_leader(lambda: save_model(self.run.last_model, event.model, metadata, notes))
        on_leader(self._choose)

    def _choose(self) -> None:
        run = self.run
        if self.keep == "last":
            copy_file(run.last_model, run.model)
            return
        if not run.best_model.exists() and run.model.exists():  # a version-1 run kept its best
            copy_file(run.model, run.best_model)
        if not run.best_model.exists() or _map_of(run.last_model) > _map_of(run.best_model):
            copy_file(run.last_model, run.best_model)
        keeps_best = self.keep == "best" or any(
            _clearly_beats(run.best_model, run.last_model, metric) for metric in _COMPARED_METRICS
        )
        copy_file(run.best_model if keeps_best else run.last_model, run.model)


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


def _map_of(model: Path) -> float:
    validation = read_description(model)[1].validation
    return float(validation["map"]) if validation else -1.0


def _clearly_beats(first: Path, second: Path, metric: str) -> bool:
    entry = f"{metric}_by_identity"
    ours, theirs = (np.array(json.loads(read_entries(p).get(entry, "[]"))) for p in (first, second))
    if ours.shape != theirs.shape:  # an image has become unreadable, so the scores do not pair up
        return _map_of(first) > _map_of(second)
    return is_clearly_better(ours, theirs)
