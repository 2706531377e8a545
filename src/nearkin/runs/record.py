"""What a run says of its plan: in `run.json`, and on the console."""

import dataclasses
import math
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.readers import name_of_data
from nearkin.distributed.ranks import world_size
from nearkin.methods.compress.method import Compress
from nearkin.planning.plan import Inputs, Plan
from nearkin.planning.workload import is_solved
from nearkin.progress import log
from nearkin.records import JsonObject, as_dict, optional
from nearkin.runs.run_folder import FORMAT, FORMAT_VERSION, describe_launch
from nearkin.settings.request import Request
from nearkin.training.method import Method
from nearkin.training.setup import LabelUse

_BAR_WIDTH = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What `run.json` holds. Version 1 has no `labels`, `novelty`, `groups` or inherited classes.

    Attributes:
        space_id: of the original, if the run stays in that model's embedding space.
        refit: with `--refit`, whether the second run is "pending", "skipped" or "done".
        stages: of a compression, one for each round.
    """

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    command: str
    method: str
    labels: str | None = optional()
    data: list[str]
    fingerprint: JsonObject
    held_out: str
    novelty: str | None = None
    groups: str | None = None
    inherited_classes: JsonObject | None = optional()
    notes: list[str]
    class_sizes: dict[str, int]
    spec: JsonObject
    total_steps: int
    round_ends: list[int]
    launch: JsonObject
    finished: bool = False
    space_id: str | None = optional()
    teacher_ids: list[str] | None = optional()
    refit: str | None = optional()
    stages: list[str] | None = optional()


def new_record(command: str, inputs: Inputs, plan: Plan[Any], method: Method[Any]) -> RunRecord:
    validation = plan.split.validation
    return RunRecord(
        command=command,
        method=plan.method_name,
        labels=plan.setup.labels,
        data=list(map(name_of_data, inputs.data)),
        fingerprint=plan.sets.snapshot.fingerprint,
        held_out=plan.split.kind,
        novelty=plan.validation.novelty,
        groups=None if validation is None else validation.group_column,
        inherited_classes=plan.inherited.as_json(),
        notes=plan.notes,
        class_sizes=_class_sizes(plan.sets.training),
        spec=as_dict(method.embedder.spec),
        total_steps=plan.setup.length.steps,
        round_ends=method.round_ends,
        launch=describe_launch(method.embedder.device),
        space_id=None if plan.original is None else plan.original.space_id,
        teacher_ids=list(plan.teacher_ids) or None,
        refit="pending" if plan.validation.refit else None,
        stages=method.stages if isinstance(method, Compress) else None,
    )


def announce_plan(plan: Plan[Any], request: Request) -> None:
    setup = plan.setup
    lines = list(plan.notes)
    if setup.labels is LabelUse.REQUIRED:
        lines += ["Images per identity:", *_as_bars(_class_sizes(setup.catalog))]
    for line in lines:
        log.info(line)
    spec = setup.embedder.spec
    rate = request.resolved.get("sample_rate", 1)
    sampled = f", sampling {rate:g} of the classes" if rate != 1 else ""
    work = f"{setup.length.steps:,} steps of batch {setup.batches.batch_size}"
    work = f"{work} in {setup.updates.precision}"
    if is_solved(plan):
        work = "solving for the neck, in one pass over the images,"
    log.info(
        f"{spec.backbone} at {spec.size[0]}x{spec.size[1]}: {work} on {world_size()} × "
        f"{setup.embedder.device.type}{sampled}."
    )


def _class_sizes(catalog: Catalog) -> dict[str, int]:
    """How many classes have 1, 2–3, 4–7 … images."""
    classes = np.bincount(np.log2(catalog.labels.counts()).astype(int))
    return {
        f"{2**power:,}–{2 ** (power + 1) - 1:,}" if power else "1": int(classes[power])
        for power in range(len(classes))
        if classes[: power + 1].any()
    }


def _as_bars(histogram: dict[str, int]) -> list[str]:
    most = max(histogram.values())
    return [
        f"{sizes:>13} {'#' * math.ceil(_BAR_WIDTH * count / most)} {count:,}"
        for sizes, count in histogram.items()
    ]
