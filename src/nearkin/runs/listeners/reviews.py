"""When a run looks at its model, and the checks that need no labels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nearkin.errors import Diverged
from nearkin.models.tuning import merge_lora
from nearkin.training.events import (
    CheckpointSaved,
    Events,
    Measured,
    ModelReady,
    RunEvent,
    SavingCheckpoint,
    Started,
    StepTaken,
    StoppingEarly,
)
from nearkin.training.method import Method
from nearkin.training.stopwatch import Stopwatch


@dataclass
class ReviewSchedule:
    """Announces the model after each of `steps`, 0 being the start, and at an early stop.

    A run that does not validate keeps its last model, so `at_checkpoints` keeps that one fresh.
    """

    events: Events
    method: Method[Any]
    steps: set[int]
    at_checkpoints: bool
    clock: Stopwatch
    _last_step: int | None = None

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, SavingCheckpoint):
            self._check_finite(event.step)
        if self._is_due(event) and event.step != self._last_step:
            self._last_step = event.step
            with self.clock("validating"):
                self._check_finite(event.step)
                model = merge_lora(self.method.finished_model())
                self.events.announce(ModelReady(event.step, model))

    def _is_due(self, event: RunEvent) -> bool:
        match event:
            case Started():
                return not event.is_resumed and 0 in self.steps
            case StepTaken():
                return event.step in self.steps
            case CheckpointSaved():  # after the checkpoint, as a signal leaves little time
                return self.at_checkpoints
        return isinstance(event, StoppingEarly)

    @torch.no_grad()
    def _check_finite(self, step: int) -> None:
        """Raise if the weights are past saving, which the step's own loss cannot show."""
        embedder = self.method.embedder.eval()
        grey = torch.full((1, 3, *embedder.spec.size), 0.5, device=embedder.device)
        require_finite(embedder.project(embedder.features(grey)).norm(), step)


@dataclass
class HealthCheck:
    """Announces the method's own signs of a collapse, or of drifting from its start."""

    events: Events
    method: Method[Any]

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, ModelReady) and (health := self.method.health()):
            self.events.announce(Measured(event.step, "health", health))


def require_finite(embeddings: Tensor, step: int) -> None:
    if not embeddings.isfinite().all():
        raise Diverged(f"After step {step} the model's embeddings are not finite.")
