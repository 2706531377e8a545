"""The end of a distillation run: measuring the kept model against its teachers."""

import copy
from typing import Any

from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.exporting.timing import time_modules
from nearkin.files import write_json
from nearkin.methods.distill import Distill, Settings
from nearkin.models.embedder import ImageModel
from nearkin.models.model_file import copy_model, read_description, read_weights
from nearkin.models.tuning import merge_lora
from nearkin.planning.plan import Plan
from nearkin.runs.judging import judge, measure_agreement, warn_of_no_threshold
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.tradeoffs import point_of


def judge_student(run: RunFolder, plan: Plan[Settings], method: Distill) -> None:
    """Store its agreement in the kept model, and write `distillation.json`. Collective."""
    student = copy.deepcopy(merge_lora(method.embedder)).eval()
    with failing_together():
        student.load_state_dict(read_weights(run.model))
    teachers = plan.settings.teachers.models
    models = [*teachers, student]
    agreement = None
    judged = [judge(plan, model) for model in models]
    if plan.original is not None:
        agreement = measure_agreement(plan, judged[-1], judged[0])
        warn_of_no_threshold(plan.original, read_description(run.model)[1])
    names = [f"teacher {number + 1}" for number in range(len(teachers))]
    names = [*(names if len(teachers) > 1 else ["teacher"]), "student"]

    def write() -> None:
        points = [
            point_of(name, each.measured, _bytes_of(model), speed, _runtime_of(model))
            for name, each, model, speed in zip(
                names, judged, models, time_modules(models), strict=True
            )
        ]
        copy_model(run.model, run.model, agreement=agreement)
        write_json(run.distillation, {"agreement": agreement, "points": points})

    on_leader(write)


def _bytes_of(model: Any) -> int:
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    return weights or len(model.content)  # an ONNX file's


def _runtime_of(model: ImageModel) -> str:
    return f"PyTorch, {model.device.type}" if model.state_dict() else "onnxruntime"
