"""Start a run, or resume it."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nearkin.data.holdout import Split, default_holdout
from nearkin.data.survey import survey
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.ranks import local_world_size, world_size
from nearkin.distributed.signals import STOP_SIGNALS, StopRequest, handling
from nearkin.errors import require
from nearkin.files import PathLike, write_text
from nearkin.methods import METHODS
from nearkin.models.embedder import Embedder
from nearkin.models.model_file import load_model, spec_from_json
from nearkin.pages.examples import save_examples, save_training_examples
from nearkin.pages.run_report import write_report
from nearkin.progress import log
from nearkin.seeds import derive_seed
from nearkin.settings.layers import config_text, read_config, requested_settings, resumed_settings
from nearkin.settings.train import TrainSettings, fill
from nearkin.training.checkpoints import list_checkpoints
from nearkin.training.keeper import ModelKeeper
from nearkin.training.loop import Trainer
from nearkin.training.run_folder import RunFolder, describe_launch
from nearkin.training.stepping import Stepper
from nearkin.training.summary import summarise_run
from nearkin.workflows.auto_method import choose_method
from nearkin.workflows.auto_settings import choose_augmentation, choose_training
from nearkin.workflows.starting_model import create_starting_model
from nearkin.workflows.training_data import TrainingData, class_size_histogram


class Plan(NamedTuple):
    """Everything that a run needs, checked, with nothing written yet."""

    settings: TrainSettings
    data: TrainingData
    split: Split
    embedder: Embedder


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
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(each) for each in data]
    require(paths, "Give at least one folder or table of images.")
    requested = requested_settings(settings, recipe, config)
    return run_on_processes(requested.get("processes", 1), _train, paths, Path(out), requested)


def _train(paths: list[Path], out: Path, requested: dict[str, Any]) -> dict[str, Any]:
    device, run, stop = join(requested.get("device", "auto")), RunFolder(out), StopRequest()
    on_leader(run.check_usable)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        # A new folder is created only once all checks have passed.
        if existed := on_leader(run.exists):
            stack.enter_context(run.locked())
        record = on_leader(run.read_record) if existed else {}
        resumes = on_leader(
            lambda: bool(record.get("finished") or list_checkpoints(run.checkpoints))
        )
        if resumes:
            plan = plan_resumed_run(paths, requested, run, record)
        else:
            plan = plan_new_run(paths, TrainSettings(**requested), device)
        if record.get("finished"):
            log.info(f"{out} is already finished.")
            return on_leader(lambda: summarise_run(run))

        trainer, stepper = _assemble(plan, run, device)
        if not existed:
            stack.enter_context(run.locked())
            require(not on_leader(run.exists), f"Another trainer has just used {out}.")
        stack.enter_context(handling(STOP_SIGNALS, stop))
        if not resumes:
            record = _new_record(plan, paths, stepper.total_steps, device)
            on_leader(lambda: _start_folder(run, record, plan.settings))
        stack.enter_context(run.logging(device))
        _announce(plan, stepper, device)
        if resumes:
            trainer.resume()
        else:
            trainer.begin()
        trainer.train(stop)

        if plan.split.validation is None:
            save_training_examples(run, load_model(run.model)[0].to(device), plan.split.training)
        return on_leader(lambda: _close_folder(run, record, stepper.step == stepper.total_steps))


def plan_new_run(paths: Sequence[Path], settings: TrainSettings, device: torch.device) -> Plan:
    """Read the data, build the model, and choose what was left open."""
    data = TrainingData(paths, settings.validate)
    settings = choose_method(settings, data.catalog)
    settings = fill(settings, holdout=0.0 if settings.validate else default_holdout(data.catalog))
    split = data.split(settings)
    seen = on_leader(lambda: survey(split.training))
    settings = choose_augmentation(settings, seen)
    torch.default_generator.manual_seed(derive_seed(settings.seed, "model"))
    with failing_together():
        embedder, settings = create_starting_model(settings, seen.typical_size)
    return Plan(choose_training(settings, split.training, embedder, device), data, split, embedder)


def plan_resumed_run(
    paths: Sequence[Path], requested: dict[str, Any], run: RunFolder, record: dict[str, Any]
) -> Plan:
    """The saved choices, if the data and the settings still agree with them."""
    settings = resumed_settings(read_config(run.config), requested)
    data = TrainingData(paths, settings.validate)
    data.check_unchanged(record["fingerprint"])
    split = data.split(settings)
    return Plan(settings, data, split, Embedder(spec_from_json(record["spec"])))


def _assemble(plan: Plan, run: RunFolder, device: torch.device) -> tuple[Trainer, Stepper]:
    settings, split, embedder = plan.settings, plan.split, plan.embedder.to(device)
    bytes_each = settings.cache_gb * 1e9 / local_world_size()
    held_out = len(split.validation or ()) / (len(split.training) + len(split.validation or ()))
    method = METHODS[settings.method](
        embedder, split.training, settings, bytes_each * (1 - held_out)
    )
    stepper = Stepper(method.to(device), settings, device)
    keeper = ModelKeeper(
        run,
        method,
        split,
        settings.false_accept_rate,
        bytes_each * held_out,
        partial(save_examples, run),
    )
    return Trainer(stepper, keeper, run, plan.data.fingerprint), stepper


def _new_record(
    plan: Plan, paths: Sequence[Path], total_steps: int, device: torch.device
) -> dict[str, Any]:
    return {
        "data": [str(path) for path in paths],
        "fingerprint": plan.data.fingerprint,
        "held_out": plan.split.kind,
        "method": plan.settings.method,
        "notes": plan.data.describe(plan.split, plan.settings),
        "spec": dataclasses.asdict(plan.embedder.spec),
        "total_steps": total_steps,
        "launch": describe_launch(device),
        "finished": False,
    }


def _start_folder(run: RunFolder, record: dict[str, Any], settings: TrainSettings) -> None:
    run.write_record(record)  # first, as it marks the folder as a run
    for left_by_a_killed_run in (run.model, run.metrics, run.examples, run.report):
        left_by_a_killed_run.unlink(missing_ok=True)
    write_text(run.config, config_text(settings))


def _announce(plan: Plan, stepper: Stepper, device: torch.device) -> None:
    settings, (height, width) = plan.settings, plan.embedder.spec.size
    histogram = class_size_histogram(plan.split.training) if settings.method == "supervised" else []
    for line in (*plan.data.describe(plan.split, settings), *histogram):
        log.info(line)
    sampled = (
        f", sampling {settings.sample_rate:g} of the classes" if settings.sample_rate != 1 else ""
    )
    log.info(
        f"{settings.backbone} at {height}x{width}: {stepper.total_steps:,} steps of batch "
        f"{settings.batch_size} in {settings.precision} on {world_size()} × {device.type}{sampled}."
    )


def _close_folder(run: RunFolder, record: dict[str, Any], finished: bool) -> dict[str, Any]:
    write_report(run)
    run.write_record({**record, "finished": finished})
    return summarise_run(run)
