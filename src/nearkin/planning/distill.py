"""The plan of `nearkin distill`."""

import dataclasses
from collections.abc import Sequence

import torch

from nearkin.data.transforms.augment import PRESETS
from nearkin.distributed.messages import failing_together
from nearkin.embedding.model import Model, ModelLike, is_onnx, load
from nearkin.errors import require
from nearkin.methods.distill import Distill, Settings
from nearkin.methods.label_free import SMALL_DATA
from nearkin.models.embedder import Embedder
from nearkin.models.teachers import Teachers, last_map_width
from nearkin.planning.choosing.candidates import CONVOLUTIONAL
from nearkin.planning.completing import complete_plan
from nearkin.planning.imitation import read_for_imitation
from nearkin.planning.plan import EarlierStart, Inputs, Plan
from nearkin.planning.setup import Statistics, lazy_statistics, resolve_preset
from nearkin.planning.starting_model import create_starting_model, inherited_classes, rebuild_model
from nearkin.progress import log
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse, Setup, Situation

_CELL_WEIGHT = 4.0
_STAGES = 3  # of ResNet-18, whose finer maps hold what the teacher sees in its patches
_MOST_CELLS = 49  # of ResNet-18, at its own size


def plan_distillation(
    teachers: Sequence[ModelLike],
    request: Request,
    inputs: Inputs,
    device: torch.device,
    earlier: EarlierStart | None = None,
) -> Plan[Settings]:
    """Read the teachers and the data, build the student, and choose what is open. Collective."""
    with failing_together():
        models = [load(each, device="cpu" if is_onnx(each) else device.type) for each in teachers]
        inherited = inherited_classes(request, inputs) if earlier is None else earlier.inherited
    for model in models:
        inherited = inherited.joined(model.metadata.trained_classes)
    joined = Teachers([model.module for model in models])
    rule = _shared_resize_rule(models)
    data = read_for_imitation(request, inputs, inherited, earlier)
    catalog = data.split.training
    label_weight = request.resolve("label_weight") if catalog.num_classes >= 2 else 0.0
    labels = LabelUse.OPTIONAL if label_weight else LabelUse.IGNORED

    preset = _resolve_preset(request, lazy_statistics(catalog), rule)
    student = _create_student(request, inputs, preset, joined, earlier).to(device)
    student.spec = dataclasses.replace(student.spec, resize=rule)
    situation = Situation(catalog, labels, student, request.resolve("weights") != "none", preset)
    suits_a_solved_neck = earlier is None and label_weight > 0 and len(catalog) < SMALL_DATA

    def resolve(request: Request, setup: Setup) -> Settings:
        # A run that began before there were mixup and the loss on cells goes on without them.
        return Settings(
            teachers=joined,
            teacher_views=request.resolve("teacher_views"),
            label_weight=label_weight,
            cell_weight=_resolve_cell_weight(request, student, joined, is_new=earlier is None),
            mixup=request.resolve("mixup", None if earlier is None else 0.0),
            solve_neck=request.resolve("solve_neck", suits_a_solved_neck),
        )

    original = models[0].metadata if len(models) == 1 else None
    ids = tuple(model.space_id for model in models)
    return complete_plan(request, data, situation, "distill", Distill, resolve, original, ids)


def _resolve_cell_weight(
    request: Request, student: Embedder, teachers: Teachers, is_new: bool
) -> float:
    has_maps = any(teachers.channels) and last_map_width(student) > 0
    weight: float = request.resolve("cell_weight", _CELL_WEIGHT if has_maps and is_new else 0.0)
    require(
        has_maps or not weight,
        "--cell-weight needs feature maps from the student and from a teacher. An ONNX file "
        "offers none. Leave it out.",
    )
    return weight


def _shared_resize_rule(models: Sequence[Model]) -> str:
    """The student takes the first teacher's, so that both see the same part of an image."""
    first, *others = (model.module.spec.resize for model in models)
    if any(rule != first for rule in others):
        log.warning(
            f"The teachers crop images differently. The student follows the first one ({first})."
        )
    return first


def _resolve_preset(request: Request, statistics: Statistics, rule: str) -> str:
    if "augment" not in request and PRESETS[statistics().augment].resize_rule != rule == "stretch":
        log.info("Chose --augment markings, since the teacher looks at whole images.")
        return str(request.resolve("augment", "markings"))
    return resolve_preset(request, statistics)


def _create_student(
    request: Request, inputs: Inputs, preset: str, teachers: Teachers, earlier: EarlierStart | None
) -> Embedder:
    if earlier is not None:
        return rebuild_model(request, inputs, earlier.spec)
    require(
        request.resolve("dim", teachers.dim) == teachers.dim,
        f"A student has its teacher's width, {teachers.dim}. Leave out --dim.",
    )
    require(
        request.resolve("neck", "linear") == "linear",
        "A student needs a projection into its teacher's space. Leave out --neck.",
    )
    require(
        not request.resolve("mirror", False),
        "A student learns in one pass what a teacher with --mirror gives. Leave out --mirror.",
    )
    is_quick = "backbone" not in request and request.resolve("weights") in ("pretrained", "none")
    if is_quick:
        request.resolve("stages", _STAGES)
    height, width = teachers.size
    if is_quick and height != width and preset != "people":  # a square could cost twice as much
        request.resolve("size", CONVOLUTIONAL.size_for(_MOST_CELLS, teachers.size))
    return create_starting_model(request, inputs, preset, lambda: teachers.size)
