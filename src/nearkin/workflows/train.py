"""Train a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from nearkin.data.holdout import default_holdout
from nearkin.data.images.statistics import image_statistics
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.launch import run_on_processes
from nearkin.files import PathLike
from nearkin.methods import METHODS
from nearkin.seeds import derive_seed
from nearkin.settings.layers import requested_settings
from nearkin.settings.train import TrainSettings, fill
from nearkin.training.method import Method
from nearkin.workflows.auto_method import choose_method
from nearkin.workflows.auto_settings import choose_augmentation, choose_training
from nearkin.workflows.running import Job, Plan
from nearkin.workflows.starting_model import create_starting_model
from nearkin.workflows.training_data import TrainingData


def train(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipe: str | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model into the run folder `out`, or resume the run that is there.

    `settings` are the flags of `nearkin train`, as keywords. Several data sets train together as
    domains. Returns a summary with `step`, `finished`, `before`, `after` and a `verdict` in words.
    """
    requested = requested_settings(settings, recipe, config)
    return run_on_processes(requested.get("processes", 1), _Training(data, out, requested))


class _Training(Job):
    command, settings_kind = "train", TrainSettings

    def plan_new(self, device: torch.device) -> Plan:
        return plan_new_run(self.paths, TrainSettings(**self.requested), device)

    def create_method(self, plan: Plan, cache_bytes: float) -> Method:
        create = METHODS[plan.settings.method]
        return create(plan.embedder, plan.split.training, plan.settings, cache_bytes)


def plan_new_run(paths: Sequence[Path], settings: TrainSettings, device: torch.device) -> Plan:
    """Read the data, build the model, and choose what was left open."""
    data = TrainingData(paths, settings)
    settings = choose_method(settings, data.catalog)
    settings = fill(settings, holdout=0.0 if settings.validate else default_holdout(data.catalog))
    split = data.split(settings)
    seen = on_leader(lambda: image_statistics(split.training))
    settings = choose_augmentation(settings, seen)
    torch.default_generator.manual_seed(derive_seed(settings.seed, "model"))
    with failing_together():
        embedder, settings = create_starting_model(settings, seen.typical_size)
    return Plan(choose_training(settings, split.training, embedder, device), data, split, embedder)
