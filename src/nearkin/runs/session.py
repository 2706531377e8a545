"""Starting or resuming a run: all that the commands which train have in common."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch

from nearkin.data.images.loading import loading_with
from nearkin.data.skipped import agree_and_write, write_skipped
from nearkin.data.training_sets import DataSnapshot
from nearkin.distributed.group import join
from nearkin.distributed.messages import on_leader
from nearkin.distributed.signals import STOP_SIGNALS, StopRequest, handling
from nearkin.errors import Diverged, require
from nearkin.kernels.determinism import algorithms
from nearkin.kernels.hardware import if_out_of_memory
from nearkin.models.kinds import DETECTOR_COMMAND
from nearkin.models.metadata import spec_from_json
from nearkin.models.model_file import read_description
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses
from nearkin.planning.plan import EarlierStart, Inputs, Plan
from nearkin.planning.workload import is_solved
from nearkin.progress import log
from nearkin.runs.enrolled_data import save_rolls
from nearkin.runs.listeners.callbacks import Callback
from nearkin.runs.listeners.choosing import listening
from nearkin.runs.pacing import forecast_neck
from nearkin.runs.record import RunRecord, announce_plan, new_record
from nearkin.runs.report import write_report
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.trial_log import TrialLog
from nearkin.runs.warnings import recording_warnings
from nearkin.settings.config import read_config, saved_settings, without_auto
from nearkin.settings.request import Request, check_same_settings, resumed_request
from nearkin.settings.values import flag
from nearkin.training.checkpoints import list_checkpoints
from nearkin.training.events import Events, Listener
from nearkin.training.loop import Trainer
from nearkin.training.method import Method
from nearkin.training.resuming import Checkpointer
from nearkin.training.solving import SolvedMethod, Solver
from nearkin.training.stepping import Stepper

Planner = Callable[[Request, Inputs, torch.device, EarlierStart | None], Plan[Any]]

MEMORY_ADVICE = (
    "Add --gradient-checkpointing. Or lower --batch-size, and raise --accumulate to match. With "
    "very many classes, lower --sample-rate or --dim, or use more --processes."
)


class Reporting(NamedTuple):
    """What a run says before, during and after its steps. The default is an embedding model's."""

    announce: Callable[[Plan[Any], Request], None] = announce_plan
    listening: Callable[..., AbstractContextManager[None]] = listening
    write_report: Callable[[Results], None] = write_report


@dataclass(frozen=True)
class Session:
    """One launch of a command that trains. Every rank calls it, and gets the run's results.

    Attributes:
        finish: called with the results, the plan and the method after the run's last step.
        share: how much of its schedule the run goes through.
        scorer: makes it a trial, which only validates for this listener, and leaves no model.
        trials: those that chose its settings.
        is_refit: whether it follows a run whose report and estimate of the time stand for both.
        deadline: the `time.monotonic()` for a refit to end at, if `--minutes` set the length.
    """

    command: str
    run: RunFolder
    request: Request
    inputs: Inputs
    planner: Planner
    callbacks: Sequence[Callback] = ()
    finish: Callable[[Results, Plan[Any], Any], None] | None = None
    share: float = 1.0
    scorer: Callable[[Events], Listener] | None = None
    trials: TrialLog | None = None
    is_refit: bool = False
    deadline: float | None = None
    reporting: Reporting = Reporting()  # noqa: RUF009 (it is immutable)

    def __call__(self) -> Results:
        run = self.run
        results = Results(run)
        if self.trials is not None:
            results.trials = self.trials
        given = self.request.given
        device = join(given.get("device", "auto"))
        on_leader(run.check_usable)
        with ExitStack() as stack:
            stack.enter_context(own_random_state(device))
            stack.enter_context(loading_with(given.get("workers"), given.get("cache_dir")))
            stack.enter_context(if_out_of_memory(MEMORY_ADVICE))
            warnings = stack.enter_context(recording_warnings())
            record = self._open_existing(results, stack)
            is_finished = on_leader(lambda: _is_finished(run, record))
            resumes = is_finished or on_leader(lambda: bool(list_checkpoints(run.checkpoints)))
            request, plan = self._plan(results, record if resumes else None, device)
            if is_finished:
                log.info(f"{run.path} is already finished.")
                return results

            stack.enter_context(
                algorithms(plan.runtime.cudnn_benchmark, plan.runtime.deterministic)
            )
            if is_solved(plan) and not self.is_refit:
                forecast_neck(plan)
            stepper = _create_stepper(plan)
            method = stepper.method
            if record is None:  # a new folder is created only once all checks have passed
                stack.enter_context(run.locked())
                require(not on_leader(run.exists), f"Another trainer has just used {run.path}.")
            stop = StopRequest()
            stack.enter_context(handling(STOP_SIGNALS, stop))
            if record is None or not resumes:
                on_leader(lambda: _protect_earlier_model(run, record, plan))
                chosen = {**request.resolved, **method.measured_settings}
                results.settings = saved_settings(chosen, request.options)
                record = new_record(self.command, self.inputs, plan, method)
                on_leader(partial(_start_folder, results, record, plan))
                on_leader(partial(save_rolls, self.inputs, run))
            warnings.save_to(results)
            stack.enter_context(run.logging(device))
            self.reporting.announce(plan, request)
            trainer = self._create_trainer(plan, stepper, record)
            stack.enter_context(
                self.reporting.listening(
                    trainer, results, plan, method, self.callbacks, self.scorer, self.is_refit
                )
            )
            trainer.start(resumes, stop)
            try:
                trainer.train(stop)
            except Diverged as error:
                kept = f" {run.model} holds the last good model." if run.model.exists() else ""
                raise Diverged(
                    f"{error}{kept} Start a new run with a lower --lr, or with --clip-norm 5 or "
                    "--precision fp32."
                ) from error
            if self.scorer is None:
                self._close(results, plan, method, stepper.step == stepper.total_steps)
        return results

    def _open_existing(self, results: Results, stack: ExitStack) -> RunRecord | None:
        """Lock a run that is there already, and return its record."""
        if not on_leader(self.run.exists):
            return None
        stack.enter_context(self.run.locked())
        record = on_leader(lambda: results.record)
        require(
            record.command == self.command,
            f"{self.run.path} holds a run of `nearkin {record.command}`. Give a new --out.",
        )
        return record

    def _plan(
        self, results: Results, resumed: RunRecord | None, device: torch.device
    ) -> tuple[Request, Plan[Any]]:
        request = self.request
        earlier = None
        if resumed is not None:
            results.settings = read_config(self.run.config, request.options)
            saved = without_auto(results.settings)
            if resumed.format_version == 1 and "keep" in request.options:
                saved["keep"] = "best"
            request = resumed_request(saved, request)
            snapshot = DataSnapshot.load(self.run.path, resumed.fingerprint)
            earlier = EarlierStart(snapshot, spec_from_json(resumed.spec), _inherited(resumed))
        plan = self.planner(request, self.inputs, device, earlier)
        if resumed is not None:
            check_same_settings(request, self.request)
            require(
                (plan.original and plan.original.space_id) == resumed.space_id
                and list(plan.teacher_ids) == (resumed.teacher_ids or []),
                f"{self.run.path} was started from another model. Give a new --out.",
            )
        if unused := [flag(name) for name in self.request.given if name not in request.resolved]:
            log.warning(
                f"This {plan.method_name} run does not use {', '.join(unused)}, so "
                f"{'it is' if len(unused) == 1 else 'they are'} ignored."
            )
        return request, plan

    def _create_trainer(
        self, plan: Plan[Any], stepper: Stepper | Solver, record: RunRecord
    ) -> Trainer:
        keep = plan.runtime.keep_checkpoints
        checkpointer = Checkpointer(stepper, self.run.checkpoints, record.fingerprint, keep)
        last_step = math.ceil(self.share * stepper.total_steps)
        runtime = replace(plan.runtime, stop_after=plan.runtime.stop_after or last_step)
        return Trainer(stepper, checkpointer, runtime, plan.sets.skipped)

    def _close(
        self, results: Results, plan: Plan[Any], method: Method[Any], is_finished: bool
    ) -> None:
        if is_finished and self.finish is not None:
            self.finish(results, plan, method)
        agree_and_write(self.run.path, plan.sets.skipped)
        on_leader(lambda: self.reporting.write_report(results))
        on_leader(lambda: results.save_record(replace(results.record, finished=is_finished)))


def _start_folder(results: Results, record: RunRecord, plan: Plan[Any]) -> None:
    results.start(record)
    plan.sets.snapshot.save(results.run.path)
    write_skipped(results.run.path, plan.sets.skipped)


def _create_stepper(plan: Plan[Any]) -> Stepper | Solver:
    method = plan.create_method()
    if isinstance(method, SolvedMethod):
        return Solver(method)
    runtime = plan.runtime
    return Stepper(method, compiles=runtime.compile, recomputes=runtime.gradient_checkpointing)


def _inherited(record: RunRecord) -> TrainedClasses:
    """Version 1 chose its holdout without regard to the starting model's classes."""
    stored = record.inherited_classes
    return UNKNOWN if stored is None else TrainedClasses.from_json(stored)


def _is_finished(run: RunFolder, record: RunRecord | None) -> bool:
    """A run that has lost its ONNX file is not, as its last checkpoint gives it again."""
    if record is None or not record.finished:
        return False
    is_detector = record.command == DETECTOR_COMMAND  # which has no other model file
    lacks_onnx = (is_detector or record.command == "compress") and not run.onnx.exists()
    if lacks_onnx and (is_detector or run.model.exists()) and list_checkpoints(run.checkpoints):
        return False
    missing = run.onnx if lacks_onnx or is_detector else run.model
    require(
        missing.exists(),
        f"{run.path} is finished, but {missing.name} is gone. Restore it from a backup, or give a "
        "new --out to run again. Its other models and checkpoints still work as MODEL.",
    )
    return True


def _protect_earlier_model(run: RunFolder, record: RunRecord | None, plan: Plan[Any]) -> None:
    """A run with no checkpoint starts again, and must not overwrite what it had reached."""
    if record is None or not run.model.exists():
        return
    require(
        record.fingerprint == plan.sets.snapshot.fingerprint,
        f"{run.path} holds a model that was trained on other data. Give a new --out.",
    )
    metadata = read_description(run.model)[1]
    if metadata.step > 0:
        aside = run.model.rename(run.path / f"earlier-{metadata.space_id[:8]}.safetensors")
        log.warning(f"{run.path} has no checkpoint, so it starts again. Its model is now {aside}.")


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)
