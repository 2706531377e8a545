"""The rest of a plan, once a command has its data, its starting model and its method."""

import math
from collections.abc import Callable

from nearkin.data.holdout import Split
from nearkin.data.images.loading import default_workers
from nearkin.distributed.ranks import local_world_size
from nearkin.models.metadata import ModelMetadata
from nearkin.planning.data import describe_split, judge_novelty
from nearkin.planning.plan import Plan, RunData, ValidationPlan
from nearkin.planning.setup import resolve_setup
from nearkin.planning.workload import count_held_out
from nearkin.settings.groups import Length, Runtime
from nearkin.settings.request import Request
from nearkin.training.method import Method, Settings
from nearkin.training.setup import Setup, Situation

_MOST_VALIDATIONS = 10


def complete_plan(
    request: Request,
    data: RunData,
    situation: Situation,
    method_name: str,
    method: type[Method[Settings]],
    resolve_settings: Callable[[Request, Setup], Settings],
    original: ModelMetadata | None = None,
    teacher_ids: tuple[str, ...] = (),
) -> Plan[Settings]:
    for used_at_launch in ("device", "processes", "trials", "minutes", "cache_dir"):
        request.resolve(used_at_launch)
    runtime = request.resolve_group(Runtime, workers=default_workers())
    training_bytes, validation_bytes = _divide_cache(runtime, data.split)
    setup = resolve_setup(request, method, situation, training_bytes)
    return Plan(
        **vars(data),
        method_name=method_name,
        method_class=method,
        setup=setup,
        settings=resolve_settings(request, setup),
        validation=_resolve_validation(request, data, setup.length, original, validation_bytes),
        runtime=runtime,
        notes=describe_split(data, situation.labels),
        original=original,
        teacher_ids=teacher_ids,
    )


def _divide_cache(runtime: Runtime, split: Split) -> tuple[float, float]:
    """This process's bytes for training images and for validation images."""
    total = runtime.cache_gb * 1e9 / local_world_size()
    held_out = count_held_out(split)
    share = held_out / (len(split.training) + held_out)
    return total * (1 - share), total * share


def _resolve_validation(
    request: Request,
    data: RunData,
    length: Length,
    original: ModelMetadata | None,
    cache_bytes: float,
) -> ValidationPlan:
    """A model that imitates an original keeps the rate that the original's threshold gave."""
    usual_interval = math.ceil(max(length.steps_per_epoch, length.steps / _MOST_VALIDATIONS))
    is_held_out = data.split.kind not in ("nothing", "another set")
    refits = is_held_out and request.resolve("refit", "refit_length" in request)
    rate = original and original.calibration and original.calibration["false_accept_rate"]
    inherited_rate = float(f"{rate:.2g}") if rate else None
    return ValidationPlan(
        every=request.resolve("validate_every") or usual_interval,
        keep=request.resolve("keep"),
        refit=refits,
        refit_length=request.resolve("refit_length") if refits else None,
        novelty=judge_novelty(data.split, data.trained),
        false_accept_rate=request.resolve("false_accept_rate", inherited_rate),
        cache_bytes=cache_bytes,
    )
