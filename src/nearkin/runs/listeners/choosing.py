"""Which listeners a plan calls for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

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
from nearkin.runs.run_folder import RunFolder
from nearkin.training.events import Events, Listener
from nearkin.training.loop import Trainer
from nearkin.training.method import Method
from nearkin.training.setup import LabelUse


@contextmanager
def add_listeners(
    trainer: Trainer,
    run: RunFolder,
    plan: Plan[Any],
    method: Method[Any],
    callbacks: Sequence[Callback],
) -> Iterator[None]:
    """Those that record come first, so that they hear of an event before its consequences."""
    events = trainer.events
    with ExitStack() as stack:
        events.listeners.append(MetricsFile(run))
        if is_leader() and plan.runtime.log_to == "tensorboard":
            events.listeners.append(stack.enter_context(closing(TensorBoard(run.tensorboard))))
        if is_leader() and callbacks:
            events.listeners.append(Callbacks(events, callbacks, method.embedder, run.path))
        events.listeners += _reviewers(trainer, run, plan, method)
        yield


def add_trial_listeners(
    trainer: Trainer,
    run: RunFolder,
    plan: Plan[Any],
    method: Method[Any],
    scorer: Callable[[Events], Listener],
) -> None:
    events = trainer.events
    images = ValidationImages(plan.split, method.embedder.spec, plan.validation.cache_bytes)
    events.listeners += [
        MetricsFile(run),
        ReviewSchedule(events, method, _review_steps(plan, method) - {0}, False, trainer.clock),
        Validation(events, images),
        scorer(events),
    ]


def _review_steps(plan: Plan[Any], method: Method[Any]) -> set[int]:
    if isinstance(method, Compress):
        return {0, *method.round_ends}
    total = plan.setup.length.steps
    if plan.split.validation is None and method.finishes_slowly:
        return {total}
    return {*range(0, total, plan.validation.every), total}


def _reviewers(
    trainer: Trainer, run: RunFolder, plan: Plan[Any], method: Method[Any]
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
        Examples(run, plan.split.training, shows_clusters),
    ]
    if held_out is None:
        return [*listeners, KeepLast(events, run, lineage)]
    images = ValidationImages(plan.split, method.embedder.spec, plan.validation.cache_bytes)
    listeners.append(Validation(events, images))
    if method.probes:
        listeners.append(ValidationProbe(events))
    # A staged run sets its threshold at the end, on the file that it exports.
    rate = None if isinstance(method, Compress) else plan.validation.false_accept_rate
    listeners.append(KeepValidated(run, lineage, plan.validation.keep, rate))
    return [*listeners, Verdict(events, run, plan, images, judges=not isinstance(method, Compress))]
