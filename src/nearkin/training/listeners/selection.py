"""Choosing which model a run keeps."""

from dataclasses import dataclass

from nearkin.distributed.collectives import on_leader
from nearkin.inference.scoring import calibrate, compare
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import read_description, save_model, space_id_of
from nearkin.training.events import Events, ModelKept, ModelReady, RunEvent, Validated
from nearkin.training.run_folder import RunFolder


@dataclass
class KeepLast:
    """For a run that does not validate. `space_id` is given if training stays in one space."""

    events: Events
    run: RunFolder
    space_id: str | None

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, ModelReady):
            metadata = ModelMetadata(self.space_id or space_id_of(event.model), event.step)
            on_leader(lambda: save_model(self.run.model, event.model, metadata))
            self.events.announce(ModelKept(event.step, event.model, None))


@dataclass
class KeepBest:
    """The model file carries its own score, so a resumed run compares with what is really there."""

    events: Events
    run: RunFolder
    space_id: str | None
    keeps_last: bool
    false_accept_rate: float | None

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, Validated):
            return
        if not self.keeps_last and event.metrics["map"] <= on_leader(self._best_map):
            return
        calibration = None
        if self.false_accept_rate is not None:
            comparison = compare((event.catalog, event.vectors))
            calibration = calibrate(comparison, self.false_accept_rate, warn=event.step == 0)
        space_id = self.space_id or space_id_of(event.model)
        metadata = ModelMetadata(space_id, event.step, event.metrics, calibration)
        on_leader(lambda: save_model(self.run.model, event.model, metadata))
        self.events.announce(ModelKept(event.step, event.model, event))

    def _best_map(self) -> float:
        if not self.run.model.exists():
            return -1.0
        validation = read_description(self.run.model)[1].validation
        return validation["map"] if validation else -1.0
