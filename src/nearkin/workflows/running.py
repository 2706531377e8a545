"""Starting or resuming a run: all that `train` and `compress` have in common."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nearkin.data.holdout import Split
from nearkin.data.skipped import agree_and_write, write_skipped
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.group import join
from nearkin.distributed.ranks import local_world_size, world_size
from nearkin.distributed.signals import STOP_SIGNALS, StopRequest, handling
from nearkin.errors import require
from nearkin.files import PathLike, write_text
from nearkin.kernels.hardware import if_out_of_memory
from nearkin.models.embedder import Embedder
from nearkin.models.model_file import load_model, spec_from_json
from nearkin.pages.examples import save_examples, save_training_examples
from nearkin.pages.run_report import write_report
from nearkin.progress import log
from nearkin.settings.layers import config_text, read_config, resumed_settings
from nearkin.settings.train import LABEL_FREE, TrainSettings
from nearkin.training.checkpoints import list_checkpoints
from nearkin.training.keeper import ModelKeeper
from nearkin.training.loop import Trainer
from nearkin.training.method import Method
from nearkin.training.run_folder import RunFolder, describe_launch
from nearkin.training.stepping import Stepper
from nearkin.training.summary import summarise_run
from nearkin.workflows.training_data import TrainingData, as_bars, class_size_histogram

_MEMORY_ADVICE = (
    "Lower --batch-size, and raise --accumulate to match. With very many classes, lower "
    "--sample-rate or --dim, or use more --processes."
)


class Plan(NamedTuple):
    """Everything that a run needs, checked, with nothing written yet."""

    settings: Any
    data: TrainingData
    split: Split
    embedder: Embedder


class Job:
    """A command that trains. A subclass plans a new run, and says which method it uses."""

    command: str
    settings_kind: type[TrainSettings]

    def __init__(
        self, data: PathLike | Sequence[PathLike], out: PathLike, requested: dict[str, Any]
    ) -> None:
        self.paths = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
        require(self.paths, "Give at least one folder or table of images.")
        self.run, self.requested = RunFolder(Path(out)), requested

    def plan_new(self, device: torch.device) -> Plan:
        raise NotImplementedError

    def plan_resumed(self, record: dict[str, Any]) -> Plan:
        """The saved choices, if the data and the settings still agree with them."""
        saved = read_config(self.run.config, self.settings_kind)
        settings = resumed_settings(saved, self.requested, self.settings_kind)
        data = TrainingData(self.paths, settings, self.run.read_signatures())
        data.check_unchanged(record["fingerprint"])
        return Plan(settings, data, data.split(settings), Embedder(spec_from_json(record["spec"])))

    def create_method(self, plan: Plan, cache_bytes: float) -> Method:
        raise NotImplementedError

    def describe(self, plan: Plan) -> dict[str, Any]:
        """What else a new run's record holds."""
        return {}

    def finish(self, plan: Plan, method: Any, steps: int) -> None:
        """Called on every rank after the last step."""

    def __call__(self) -> dict[str, Any]:
        device, run, stop = join(self.requested.get("device", "auto")), self.run, StopRequest()
        on_leader(run.check_usable)
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng([device] * (device.type == "cuda")))
            stack.enter_context(if_out_of_memory(_MEMORY_ADVICE))
            # A new folder is created only once all checks have passed.
            if existed := on_leader(run.exists):
                stack.enter_context(run.locked())
            record = on_leader(run.read_record) if existed else {}
            require(
                record.get("command", self.command) == self.command,
                f"{run.path} holds a run of `nearkin {record.get('command')}`. Give a new --out.",
            )
            resumes = on_leader(
                lambda: bool(record.get("finished") or list_checkpoints(run.checkpoints))
            )
            plan = self.plan_resumed(record) if resumes else self.plan_new(device)
            if record.get("finished"):
                log.info(f"{run.path} is already finished.")
                return on_leader(lambda: summarise_run(run))

            cudnn = torch.backends.cudnn
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = plan.settings.cudnn_benchmark
            trainer, stepper = self._assemble(plan, device)
            if not existed:
                stack.enter_context(run.locked())
                require(not on_leader(run.exists), f"Another trainer has just used {run.path}.")
            stack.enter_context(handling(STOP_SIGNALS, stop))
            if not resumes:
                record = self._new_record(plan, stepper, device)
                on_leader(lambda: _start_folder(run, record, plan))
            stack.enter_context(run.logging(device))
            _announce(plan, stepper, device)
            (trainer.resume if resumes else trainer.begin)()
            trainer.train(stop)
            return self._close(plan, stepper, record)

    def _assemble(self, plan: Plan, device: torch.device) -> tuple[Trainer, Stepper]:
        settings, split = plan.settings, plan.split
        plan.embedder.to(device)
        bytes_each = settings.cache_gb * 1e9 / local_world_size()
        held_out = len(split.validation or ()) / (len(split.training) + len(split.validation or ()))
        method = self.create_method(plan, bytes_each * (1 - held_out)).to(device)
        stepper = Stepper(method, settings, device)
        on_keep = partial(save_examples, self.run, clusters=settings.method in LABEL_FREE)
        keeper = ModelKeeper(self.run, method, split, settings, bytes_each * held_out, on_keep)
        return Trainer(stepper, keeper, self.run, plan.data.fingerprint, plan.data.skipped), stepper

    def _new_record(self, plan: Plan, stepper: Stepper, device: torch.device) -> dict[str, Any]:
        return {
            "command": self.command,
            "method": plan.settings.method,
            "data": [str(path) for path in self.paths],
            "fingerprint": plan.data.fingerprint,
            "held_out": plan.split.kind,
            "notes": plan.data.describe(plan.split, plan.settings),
            "class_sizes": class_size_histogram(plan.data.catalog),
            "spec": dataclasses.asdict(plan.embedder.spec),
            "total_steps": stepper.total_steps,
            "round_ends": stepper.round_ends,
            "launch": describe_launch(device),
            "finished": False,
            **self.describe(plan),
        }

    def _close(self, plan: Plan, stepper: Stepper, record: dict[str, Any]) -> dict[str, Any]:
        run, finished = self.run, stepper.step == stepper.total_steps
        if plan.split.validation is None:
            with failing_together():
                kept = load_model(run.model)[0].to(stepper.device)
            clusters = plan.settings.method in LABEL_FREE
            save_training_examples(run, kept, plan.split.training, clusters=clusters)
        if finished:
            self.finish(plan, stepper.method, stepper.step)
        agree_and_write(run.path, plan.data.skipped)

        def write() -> dict[str, Any]:
            write_report(run)
            run.write_record({**record, "finished": finished})
            return summarise_run(run)

        return on_leader(write)


def _start_folder(run: RunFolder, record: dict[str, Any], plan: Plan) -> None:
    run.write_record(record)  # first, as it marks the folder as a run
    for left_by_a_killed_run in (run.model, run.metrics, run.examples, run.report):
        left_by_a_killed_run.unlink(missing_ok=True)
    run.write_signatures(plan.data.signatures)
    write_skipped(run.path, plan.data.skipped)
    write_text(run.config, config_text(plan.settings))


def _announce(plan: Plan, stepper: Stepper, device: torch.device) -> None:
    settings, spec = plan.settings, plan.embedder.spec
    lines = plan.data.describe(plan.split, settings)
    if settings.method == "supervised":
        lines += ["Images per identity:", *as_bars(class_size_histogram(plan.split.training))]
    rate = settings.sample_rate or 1
    sampled = f", sampling {rate:g} of the classes" if rate != 1 else ""
    for line in lines:
        log.info(line)
    log.info(
        f"{spec.backbone} at {spec.size[0]}x{spec.size[1]}: {stepper.total_steps:,} steps of batch "
        f"{settings.batch_size} in {settings.precision} on {world_size()} × {device.type}{sampled}."
    )
