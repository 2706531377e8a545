"""The plan of `nearkin train`."""

import math
from typing import Any

import torch

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split
from nearkin.distributed.collectives import failing_together
from nearkin.errors import InputError, require_choice
from nearkin.methods import METHODS
from nearkin.methods.neck_only import NeckOnly
from nearkin.models.embedder import Embedder
from nearkin.planning import shared
from nearkin.planning.data import (
    describe_split,
    judge_novelty,
    read_data,
    split_data,
    usable_images,
)
from nearkin.planning.plan import EarlierStart, Inputs, Plan, ValidationPlan
from nearkin.planning.sampling import resolve_sampler
from nearkin.planning.starting_model import (
    create_starting_model,
    inherited_classes,
    needs_typical_size,
    rebuild_model,
)
from nearkin.planning.tuning import apply_tuning, resolve_tuning
from nearkin.progress import log
from nearkin.seeds import derive_seed
from nearkin.settings.groups import Batches, Length, Optimization
from nearkin.settings.request import Options, Request
from nearkin.settings.train import TRAIN_OPTIONS
from nearkin.settings.values import AUTO
from nearkin.training.optimizers import BASE_BATCH, default_sgd_rate
from nearkin.training.setup import Setup, Situation

_EPOCHS = 10.0
_MOST_VALIDATIONS = 10
_SHARED_DEFAULTS: dict[str, Any] = {"sampler": "shuffled", "freeze_norms": False}
_WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 5e-4, "lars": 1e-6, "larc": 1e-6}


def training_options() -> Options:
    """The flags, and the settings that registered methods add."""
    options = dict(TRAIN_OPTIONS)
    for method in METHODS.values():
        options |= method.options
    return options


def plan_training(
    request: Request, inputs: Inputs, device: torch.device, earlier: EarlierStart | None = None
) -> Plan[Any]:
    """Read the data, build the model, and choose what was left open. Collective."""
    require_choice("--method", request.given.get("method", AUTO), (AUTO, *METHODS))
    runtime = shared.resolve_runtime(request)
    sets = read_data(request, inputs, earlier)
    name = _resolve_method(request, sets.training)
    method = METHODS[name]
    labels = method.resolve_labels(request, is_automatic="method" not in request)
    with failing_together():
        inherited = inherited_classes(request, inputs) if earlier is None else earlier.inherited
    usable = usable_images(sets.training, labels, inputs)
    split = split_data(request, sets, usable, inherited, earlier)
    trained = inherited.including(split.training.labels.names)

    statistics = shared.lazy_statistics(split.training)
    preset = shared.resolve_preset(request, statistics)
    embedder = _create_model(request, inputs, preset, statistics, earlier).to(device)
    is_pretrained = request.resolve("weights") != "none"
    situation = Situation(split.training, labels, embedder, is_pretrained, preset)

    tune = request.resolve("tune")
    descent = request  # what the settings of gradient descent are taken from
    if tune == "neck":  # there is none, so any that the user gave are reported as unused
        method = NeckOnly
        descent = Request({"steps": 1, "seed": request.resolve("seed")}, request.options)
    defaults = _SHARED_DEFAULTS | method.defaults(descent, situation)
    tuning = resolve_tuning(descent, tune, defaults)
    apply_tuning(embedder, tuning, is_pretrained)
    sampler = resolve_sampler(descent, split.training, defaults["sampler"])
    batches = descent.resolve_group(Batches)
    images_per_epoch = descent.resolve("draws_per_epoch") or len(split.training)
    training_bytes, validation_bytes = shared.divide_cache(runtime, split)
    setup = Setup(
        **vars(situation),
        sampler=sampler,
        augmentation=shared.resolve_augmentation(descent, method.presets, preset),
        batches=batches,
        length=shared.resolve_length(descent, batches, sampler, images_per_epoch, _EPOCHS),
        optimization=resolve_optimization(descent, situation, batches, defaults.get("lr")),
        updates=shared.resolve_updates(descent, device),
        tuning=tuning,
        cache_bytes=training_bytes,
    )
    return Plan(
        method_name=name,
        method_class=method,
        setup=setup,
        settings=method.resolve(request, setup),
        sets=sets,
        split=split,
        validation=_resolve_validation(
            request, setup.length, split, judge_novelty(split, trained), validation_bytes
        ),
        runtime=runtime,
        notes=describe_split(sets, split, labels),
        inherited=inherited,
        trained=trained,
    )


def _resolve_validation(
    request: Request, length: Length, split: Split, novelty: str | None, cache_bytes: float
) -> ValidationPlan:
    is_held_out = split.kind not in ("nothing", "another set")
    return ValidationPlan(
        every=resolve_validation_interval(request, length),
        keep=request.resolve("keep"),
        refit=is_held_out and request.resolve("refit"),
        novelty=novelty,
        false_accept_rate=request.resolve("false_accept_rate"),
        cache_bytes=cache_bytes,
    )


def resolve_validation_interval(request: Request, length: Length) -> int:
    usual = math.ceil(max(length.steps_per_epoch, length.steps / _MOST_VALIDATIONS))
    return int(request.resolve("validate_every") or usual)


def _resolve_method(request: Request, catalog: Catalog) -> str:
    if "method" in request:
        return str(request.resolve("method"))
    for name, method in METHODS.items():
        if reason := method.reason_to_choose(catalog):
            log.info(f"Chose --method {name}: {reason}.")
            return str(request.resolve("method", name))
    raise InputError("No method suits this data by itself. Name one with --method.")


def _create_model(
    request: Request,
    inputs: Inputs,
    preset: str,
    statistics: shared.Statistics,
    earlier: EarlierStart | None,
) -> Embedder:
    if earlier is not None:
        return rebuild_model(request, inputs, earlier.spec)
    typical_size = statistics().typical_size if needs_typical_size(request) else None
    torch.default_generator.manual_seed(derive_seed(request.resolve("seed"), "model"))
    with failing_together():
        return create_starting_model(request, inputs, preset, typical_size)


def resolve_optimization(
    request: Request, situation: Situation, batches: Batches, methods_rate: float | None
) -> Optimization:
    kind = request.resolve("optimizer")
    if "base_lr" in request:
        rate = request.resolve("base_lr") * batches.images_per_step / BASE_BATCH
    else:
        rate = request.resolve("lr", methods_rate or _default_rate(kind, situation, batches))
    return Optimization(kind, rate, request.resolve("weight_decay", _WEIGHT_DECAYS[kind]))


def _default_rate(optimizer: str, situation: Situation, batches: Batches) -> float:
    if optimizer == "adamw":
        if situation.embedder.has_batch_norm:
            return 2e-3
        # Without batch norm (ViT, ConvNeXt), a rate that suits a ResNet erases what was pretrained.
        return 1e-4 if situation.embedder.lora_rank is None else 1e-3
    if optimizer == "sgd":
        return default_sgd_rate(situation.is_pretrained)
    return 0.3 * batches.batch_size / BASE_BATCH
