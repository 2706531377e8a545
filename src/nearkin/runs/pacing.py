"""How long a run will take, and the length that fits `--minutes`."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.distributed.ranks import world_size
from nearkin.embedding.torch_encoder import TorchEncoder
from nearkin.methods import distill
from nearkin.models.embedder import ImageModel
from nearkin.planning.plan import Plan
from nearkin.planning.workload import Workload
from nearkin.progress import log
from nearkin.training.events import Ended, RunEvent, Started, StepTaken
from nearkin.wording import duration

TIMED_STEPS = 3  # the first also warms up, and does not count

_TIMED_IMAGES = 8


@dataclass(frozen=True)
class Pace:
    """Seconds for one step, and for embedding one image."""

    step: float
    image: float

    def seconds_for_steps(self, plan: Plan[Any], steps: float) -> float:
        """With the refit's steps that go with them."""
        work = Workload.of(plan)
        return steps * self.step * work.trained_per_epoch / work.training

    def seconds_left(self, plan: Plan[Any], steps_taken: int) -> float:
        training = self.seconds_for_steps(plan, plan.setup.length.steps) - steps_taken * self.step
        return training + self.image * Workload.of(plan).embedded_later


@dataclass
class Forecast:
    """Says how long the run will take, once a few steps have shown its pace."""

    plan: Plan[Any]
    _is_resumed: bool = False
    _speeds: list[float] = dataclasses.field(default_factory=list)

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, Started):
            self._is_resumed = event.is_resumed
        elif isinstance(event, StepTaken) and len(self._speeds) < TIMED_STEPS:
            self._speeds.append(event.metrics["images_per_second"])
            if len(self._speeds) == TIMED_STEPS:
                self._announce(event.step)
        elif isinstance(event, Ended) and 0 < len(self._speeds) < TIMED_STEPS:
            self._announce(event.step)

    def _announce(self, step: int) -> None:
        plan = self.plan
        if step == plan.setup.length.steps:
            return
        speed = max(*self._speeds, 0.1)  # the metric is rounded to tenths
        pace = Pace(
            plan.setup.batches.images_per_step / speed, seconds_to_embed(plan.setup.embedder)
        )
        seconds = pace.seconds_left(plan, step)
        if isinstance(plan.settings, distill.Settings) and not self._is_resumed:
            seconds += _seconds_of_teachers(plan)
        flags = "fewer --epochs" if plan.original or plan.teacher_ids else "--minutes N"
        advice = "" if self._is_resumed else f" For a shorter run, give {flags}."
        log.info(f"The run will take {duration(seconds)} more.{advice}")


def _seconds_of_teachers(plan: Plan[distill.Settings]) -> float:
    """The timed steps lack them where they reuse the targets that the neck was fitted to."""
    setup, settings = plan.setup, plan.settings
    if not setup.is_pretrained:
        return 0.0
    epochs = min(setup.length.epochs, settings.teacher_views or math.inf)
    models = settings.teachers.models
    each = sum(seconds_to_embed(model) * (1 + model.spec.mirror) for model in models)
    return epochs * len(setup.catalog) * each


def forecast_neck(plan: Plan[Any]) -> None:
    """A solved neck has no steps to time."""
    seconds = seconds_to_embed(plan.setup.embedder) * Workload.of(plan).embedded_for_a_neck
    log.info(f"The run will take {duration(seconds)}. For a shorter run, give a smaller --size.")


def seconds_to_embed(model: ImageModel) -> float:
    """For one view of one image, with all ranks at work."""
    encoder = TorchEncoder(model)
    pixels = np.zeros((_TIMED_IMAGES, *model.spec.size, 3), np.uint8)
    for _ in range(2):  # the first pass warms up
        started = time.monotonic()
        encoder(pixels)
    return (time.monotonic() - started) / _TIMED_IMAGES / (1 + model.spec.mirror) / world_size()
