"""The end of a distillation run: measuring the kept model against its teachers."""

from typing import Any

from nearkin.distributed.messages import on_leader
from nearkin.exporting.timing import time_modules
from nearkin.methods.distill import Distill, Settings
from nearkin.models.embedder import ImageModel
from nearkin.models.model_file import copy_model, read_description
from nearkin.planning.plan import Inputs, Plan
from nearkin.runs.direct import train_directly
from nearkin.runs.judging import Judged, judge, measure_agreement, point_of, warn_of_no_threshold
from nearkin.runs.listeners.selection import load_kept_model
from nearkin.runs.outcomes import Distillation
from nearkin.runs.results import Results
from nearkin.training.setup import LabelUse

_WIDE_GAP = 0.05  # in Recall@1


def judge_student(inputs: Inputs, results: Results, plan: Plan[Settings], method: Distill) -> None:
    """Store its agreement in the kept model, and write `distillation.json`. Collective."""
    run = results.run
    student = load_kept_model(run, method.embedder).eval()
    teachers = plan.settings.teachers.models
    models = [*teachers, student]
    agreement = None
    judged = [judge(plan, model) for model in models]
    if plan.original is not None:
        agreement = measure_agreement(plan, judged[-1], judged[0])
    direct = None
    if (measured := judged[-1].measured) and _could_lose_to_direct_training(plan, judged):
        direct = train_directly(results, plan, inputs, measured)
    names = [f"teacher {number + 1}" for number in range(len(teachers))]
    names = [*(names if len(teachers) > 1 else ["teacher"]), "student"]

    def write() -> None:
        if plan.original and results.kept:
            warn_of_no_threshold(plan.original, results.kept)
        points = [
            point_of(name, each, _bytes_of(model), speed, _runtime_of(model))
            for name, each, model, speed in zip(
                names, judged, models, time_modules(models), strict=True
            )
        ]
        inherited = plan.original.decision if plan.original else None
        decision = read_description(run.model)[1].decision or inherited
        copy_model(run.model, run.model, agreement=agreement, decision=decision)
        results.save_distillation(Distillation(agreement, points, direct))

    on_leader(write)


def _could_lose_to_direct_training(plan: Plan[Settings], judged: list[Judged]) -> bool:
    """Only new classes can tell: on those that it trained on, direct training looks too good."""
    *teachers, student = (each.measured.metrics.recall_at_1 for each in judged if each.measured)
    is_comparable = plan.setup.labels is LabelUse.OPTIONAL and plan.validation.novelty != "trained"
    return is_comparable and max(teachers) - student >= _WIDE_GAP


def _bytes_of(model: Any) -> int:
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    return weights or len(model.content)  # an ONNX file's


def _runtime_of(model: ImageModel) -> str:
    return f"PyTorch, {model.device.type}" if model.state_dict() else "onnxruntime"
