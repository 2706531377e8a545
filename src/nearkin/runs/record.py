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
from nearkin.progress import log
from nearkin.runs.run_folder import describe_launch
from nearkin.settings.request import Request
from nearkin.training.method import Method
from nearkin.training.setup import LabelUse

_BAR_WIDTH = 40


def new_record(
    command: str, inputs: Inputs, plan: Plan[Any], method: Method[Any]
) -> dict[str, Any]:
    validation = plan.split.validation
    record: dict[str, Any] = {
        "command": command,
        "method": plan.method_name,
        "labels": plan.setup.labels,
        "data": list(map(name_of_data, inputs.data)),
        "fingerprint": plan.sets.snapshot.fingerprint,
        "held_out": plan.split.kind,
        "novelty": plan.validation.novelty,
        "groups": None if validation is None else validation.group_column,
        "inherited_classes": plan.inherited.as_json(),
        "notes": plan.notes,
        "class_sizes": _class_sizes(plan.sets.training),
        "spec": dataclasses.asdict(method.embedder.spec),
        "total_steps": plan.setup.length.steps,
        "round_ends": method.round_ends,
        "launch": describe_launch(method.embedder.device),
        "finished": False,
    }
    if plan.original is not None:
        record["space_id"] = plan.original.space_id
    if plan.teacher_ids:
        record["teacher_ids"] = plan.teacher_ids
    if plan.validation.refit:
        record["refit"] = "pending"
    if isinstance(method, Compress):
        record["stages"] = method.stages
    return record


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
    log.info(
        f"{spec.backbone} at {spec.size[0]}x{spec.size[1]}: {setup.length.steps:,} steps of batch "
        f"{setup.batches.batch_size} in {setup.updates.precision} on {world_size()} × "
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
