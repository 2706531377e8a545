"""The plan of `nearkin distill`."""

import dataclasses
from collections.abc import Sequence

import torch

from nearkin.data.transforms.augment import PRESETS
from nearkin.distributed.collectives import failing_together
from nearkin.embedding.model import Model, ModelLike, is_onnx, load
from nearkin.errors import require
from nearkin.methods.distill import Distill, Settings
from nearkin.models.embedder import Embedder
from nearkin.models.teachers import Teachers, last_map_width
from nearkin.planning import shared
from nearkin.planning.data import describe_split, judge_novelty, read_data
from nearkin.planning.imitation import false_accept_rate_of, split_for_imitation
from nearkin.planning.plan import EarlierStart, Inputs, Plan, ValidationPlan
from nearkin.planning.sampling import resolve_sampler
from nearkin.planning.starting_model import create_starting_model, inherited_classes, rebuild_model
from nearkin.planning.train import resolve_optimization, resolve_validation_interval
from nearkin.planning.tuning import apply_tuning, resolve_tuning
from nearkin.progress import log
from nearkin.seeds import derive_seed
from nearkin.settings.groups import Batches
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse, Setup, Situation

_EPOCHS = 30.0
_CELL_WEIGHT = 2.0
_RATE_WITH_BATCH_NORM = 4e-3  # twice that of `train`: a student has further to go


def plan_distillation(
    teachers: Sequence[ModelLike],
    request: Request,
    inputs: Inputs,
    device: torch.device,
    earlier: EarlierStart | None = None,
) -> Plan[Settings]:
    """Read the teachers and the data, build the student, and choose what is open. Collective."""
    runtime = shared.resolve_runtime(request)
    with failing_together():
        models = [load(each, device="cpu" if is_onnx(each) else device.type) for each in teachers]
        inherited = inherited_classes(request, inputs) if earlier is None else earlier.inherited
    for model in models:
        inherited = inherited.joined(model.metadata.trained_classes)
    joined = Teachers([model.module for model in models])
    rule = _shared_resize_rule(models)
    sets = read_data(request, inputs, earlier)
    split, checked = split_for_imitation(request, sets, inputs, inherited, earlier)
    trained = inherited.including(split.training.labels.names)
    label_weight = request.resolve("label_weight") if split.training.num_classes >= 2 else 0.0
    labels = LabelUse.OPTIONAL if label_weight else LabelUse.IGNORED

    preset = _resolve_preset(request, shared.lazy_statistics(split.training), rule)
    student = _create_student(request, inputs, preset, joined, earlier).to(device)
    student.spec = dataclasses.replace(student.spec, resize=rule)
    is_pretrained = request.resolve("weights") != "none"
    situation = Situation(split.training, labels, student, is_pretrained, preset)
    tuning = resolve_tuning(request, request.resolve("tune"), {"freeze_norms": False})
    apply_tuning(student, tuning, is_pretrained)
    sampler = resolve_sampler(request, split.training, "shuffled")
    batches = request.resolve_group(Batches)
    images_per_epoch = request.resolve("draws_per_epoch") or len(split.training)
    training_bytes, validation_bytes = shared.divide_cache(runtime, split)
    uses_adamw = request.resolve("optimizer") == "adamw"
    rate = _RATE_WITH_BATCH_NORM if uses_adamw and student.has_batch_norm else None
    setup = Setup(
        **vars(situation),
        sampler=sampler,
        augmentation=shared.resolve_augmentation(request, Distill.presets, preset),
        batches=batches,
        length=shared.resolve_length(request, batches, sampler, images_per_epoch, _EPOCHS),
        optimization=resolve_optimization(request, situation, batches, rate),
        updates=shared.resolve_updates(request, device),
        tuning=tuning,
        cache_bytes=training_bytes,
    )
    # A run that began before there were mixup and the loss on cells goes on without them.
    settings = Settings(
        teachers=joined,
        teacher_views=request.resolve("teacher_views"),
        label_weight=label_weight,
        cell_weight=_resolve_cell_weight(request, student, joined, is_new=earlier is None),
        mixup=request.resolve("mixup", None if earlier is None else 0.0),
        solve_neck=request.resolve("solve_neck"),
    )
    original = models[0].metadata if len(models) == 1 else None
    validation = ValidationPlan(
        every=resolve_validation_interval(request, setup.length),
        keep=request.resolve("keep"),
        refit=False,
        novelty=judge_novelty(split, trained),
        false_accept_rate=false_accept_rate_of(request, original),
        cache_bytes=validation_bytes,
    )
    return Plan(
        method_name="distill",
        method_class=Distill,
        setup=setup,
        settings=settings,
        sets=sets,
        split=split,
        validation=validation,
        runtime=runtime,
        notes=describe_split(sets, split, labels, checked),
        inherited=inherited,
        trained=trained,
        original=original,
        teacher_ids=tuple(model.space_id for model in models),
        checked=checked,
    )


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


def _resolve_preset(request: Request, statistics: shared.Statistics, rule: str) -> str:
    if "augment" not in request and PRESETS[statistics().augment].resize_rule != rule == "stretch":
        log.info("Chose --augment markings, since the teacher looks at whole images.")
        return str(request.resolve("augment", "markings"))
    return shared.resolve_preset(request, statistics)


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
    torch.default_generator.manual_seed(derive_seed(request.resolve("seed"), "model"))
    with failing_together():
        return create_starting_model(request, inputs, preset, teachers.size)
