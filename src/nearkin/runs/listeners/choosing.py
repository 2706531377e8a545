"""Which listeners a plan calls for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from nearkin.data.skipped import agree_and_write
from nearkin.distributed.ranks import is_leader
from nearkin.evaluation.validating import ValidationImages
from nearkin.methods.compress.method import Compress
from nearkin.planning.plan import Plan
from nearkin.runs.listeners.callbacks import Callback, Callbacks
from nearkin.runs.listeners.examples import Examples
from nearkin.runs.listeners.metrics_file import MetricsFile
from nearkin.runs.listeners.reviews import HealthCheck, ReviewSchedule
from nearkin.runs.listeners.selection import CheckpointModel, KeepLast, KeepValidated, Lineage
from nearkin.runs.listeners.tensorboard import TensorBoard
from nearkin.runs.listeners.validation import Validation, ValidationProbe
from nearkin.runs.listeners.verdict import Verdict
from nearkin.runs.pacing import Forecast
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.training.events import Events, ImagesSkipped, Listener, RunEvent
from nearkin.training.loop import Trainer
from nearkin.training.method import Method
from nearkin.training.setup import LabelUse


@contextmanager
def listening(
    trainer: Trainer,
    results: Results,
    plan: Plan[Any],
    method: Method[Any],
    callbacks: Sequence[Callback],
    scorer: Callable[[Events], Listener] | None,
    is_refit: bool,
) -> Iterator[None]:
    """Those that record come first, so that they hear of an event before its consequences.

    A trial has a `scorer`, and only validates for that.
    """
    events, run = trainer.events, results.run
    events.listeners += [MetricsFile(results), partial(list_skipped, run, plan)]
    with ExitStack() as stack:
        if is_leader() and plan.runtime.log_to == "tensorboard" and scorer is None:
            events.listeners.append(stack.enter_context(closing(TensorBoard(run.tensorboard))))
        if is_leader() and callbacks:
            events.listeners.append(Callbacks(events, callbacks, method.embedder, run.path))
        if scorer is None:
            events.listeners += _reviewers(trainer, results, plan, method, is_refit)
        else:
            steps = _review_steps(plan, method) - {0}
            schedule = ReviewSchedule(events, method, steps, False, trainer.clock)
            events.listeners += [schedule, Validation(events, _held_out(plan)), scorer(events)]
        yield


def list_skipped(run: RunFolder, plan: Plan[Any], event: RunEvent) -> None:
    if isinstance(event, ImagesSkipped):
        agree_and_write(run.path, plan.sets.skipped)


def _held_out(plan: Plan[Any]) -> ValidationImages:
    return ValidationImages(plan.split, plan.setup.embedder.spec, plan.validation.cache_bytes)


def _review_steps(plan: Plan[Any], method: Method[Any]) -> set[int]:
    if isinstance(method, Compress):
        return {0, *method.round_ends}
    total = plan.setup.length.steps
    if plan.split.validation is None and method.finishes_slowly:
        return {total}
    return {*range(0, total, plan.validation.every), total}


def _reviewers(
    trainer: Trainer, results: Results, plan: Plan[Any], method: Method[Any], is_refit: bool
) -> list[Listener]:
    events = trainer.events
    held_out = plan.split.validation
    steps = _review_steps(plan, method)
    imitates = bool(plan.original or plan.teacher_ids)
    shows_clusters = plan.setup.labels is not LabelUse.REQUIRED and not imitates
    lineage = Lineage(plan.original.space_id if plan.original else None, plan.trained)
    listeners: list[Listener] = [
        ReviewSchedule(events, method, steps, held_out is None, trainer.clock),
        HealthCheck(events, method),
        CheckpointModel(method, lineage),
    ]
    if not is_refit:
        listeners += [Forecast(plan), Examples(results, plan.split.training, shows_clusters)]
    if held_out is None:
        return [*listeners, KeepLast(events, results, lineage)]
    images = _held_out(plan)
    listeners.append(Validation(events, images))
    if method.probes:
        listeners.append(ValidationProbe(events))
    keep = partial(KeepValidated, events, results, lineage, plan.validation.keep)
    if isinstance(method, Compress):  # its threshold and its verdict are of the file it exports
        return [*listeners, keep(None)]
    verdict = Verdict(events, results, plan, images)
    return [*listeners, keep(plan.validation.false_accept_rate), verdict]
