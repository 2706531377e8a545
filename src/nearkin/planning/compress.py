"""The plan of `nearkin compress`."""

import torch

from nearkin.data.samplers.images import ShuffledSampler
from nearkin.distributed.collectives import failing_together
from nearkin.inference.model import ModelLike, load_embedder
from nearkin.methods.compress import Compress, Settings
from nearkin.planning import shared
from nearkin.planning.data import (
    describe_split,
    judge_novelty,
    read_data,
    split_data,
    usable_images,
)
from nearkin.planning.plan import EarlierStart, Inputs, Plan, ValidationPlan
from nearkin.planning.sampling import BATCH_SIZE
from nearkin.settings.groups import Batches, Optimization, Tuning
from nearkin.settings.request import Request
from nearkin.training.setup import Setup, Situation

_EPOCHS = 3.0


def plan_compression(
    model: ModelLike,
    request: Request,
    inputs: Inputs,
    device: torch.device,
    earlier: EarlierStart | None = None,
) -> Plan[Settings]:
    """Read the model and the data, and choose what was left open. Collective."""
    runtime = shared.resolve_runtime(request)
    with failing_together():
        embedder, original = load_embedder(model, request.given.get("size"))
    request.resolve("size", embedder.spec.size)
    sets = read_data(request, inputs, earlier)
    labels = Compress.labels_used
    inherited = original.trained_classes if earlier is None else earlier.inherited
    usable = usable_images(sets.training, labels, inputs)
    split = split_data(request, sets, usable, inherited, earlier)
    trained = inherited.including(split.training.labels.names)
    preset = shared.resolve_preset(request, shared.lazy_statistics(split.training))
    situation = Situation(split.training, labels, embedder.to(device), True, preset)

    images = len(split.training)
    batches = request.resolve_group(Batches, batch_size=min(BATCH_SIZE, images))
    sampler = ShuffledSampler(images, batches.batch_size, seed=batches.seed)
    rate = request.resolve("lr", Compress.defaults(request, situation)["lr"])
    training_bytes, validation_bytes = shared.divide_cache(runtime, split)
    setup = Setup(
        **vars(situation),
        sampler=sampler,
        augmentation=shared.resolve_augmentation(request, Compress.presets, preset),
        batches=batches,
        length=shared.resolve_length(request, batches, sampler, images, _EPOCHS),
        optimization=Optimization("adamw", rate, weight_decay=0.0),
        updates=shared.resolve_updates(request, device),
        tuning=Tuning(freeze_steps=0, freeze_norms=True),
        cache_bytes=training_bytes,
    )
    validation = ValidationPlan(
        every=setup.length.steps,
        keep="last",
        refit=False,
        novelty=judge_novelty(split, trained),
        false_accept_rate=request.resolve("false_accept_rate"),
        cache_bytes=validation_bytes,
    )
    return Plan(
        method_name="compress",
        method_class=Compress,
        setup=setup,
        settings=Compress.resolve(request, setup),
        sets=sets,
        split=split,
        validation=validation,
        runtime=runtime,
        notes=describe_split(sets, split, labels),
        inherited=inherited,
        trained=trained,
        original=original,
    )
