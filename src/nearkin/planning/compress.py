"""The plan of `nearkin compress`."""

import copy

import torch

from nearkin.compression.budget import Choice
from nearkin.compression.channels import find_links, remove_channels
from nearkin.compression.codebooks import MOST_CLUSTERS
from nearkin.compression.layers import choose_layers
from nearkin.compression.moments import input_moments
from nearkin.compression.smoothing import smooth_activations
from nearkin.data.holdout import Split
from nearkin.data.samplers.images import ShuffledSampler
from nearkin.distributed.collectives import failing_together, from_leader
from nearkin.embedding.model import ModelLike, load_embedder
from nearkin.errors import require
from nearkin.evaluation.validating import ValidationImages
from nearkin.exporting.onnx_file import description_bytes
from nearkin.methods.compress.budget import Budget, as_entries, parse_choices
from nearkin.methods.compress.method import Compress, Settings, Stages
from nearkin.methods.compress.probe_images import ProbeImages
from nearkin.models.embedder import Embedder
from nearkin.models.trained_classes import TrainedClasses
from nearkin.planning import shared
from nearkin.planning.data import describe_split, judge_novelty, read_data
from nearkin.planning.imitation import false_accept_rate_of, split_for_imitation
from nearkin.planning.plan import EarlierStart, Inputs, Plan, ValidationPlan
from nearkin.planning.sampling import BATCH_SIZE
from nearkin.progress import log
from nearkin.settings.groups import Batches, Optimization, Tuning
from nearkin.settings.request import Request
from nearkin.settings.values import flag
from nearkin.training.setup import Setup, Situation

_EPOCHS = 3.0
_BUDGETS = ("max_mb", "max_loss")
# A budget is worked out for these, so it cannot take others.
_UNDER_A_BUDGET = {
    "sparsity": 0.0,
    "pattern": "any",
    "clusters": (16,),
    "per_channel": False,
    "preserve": True,
    "compensate": True,
}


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
    # A run that began before there was compensation goes on without it.
    stages = request.resolve_group(Stages, compensate=earlier is None)
    _check_stages(request, stages)
    sets = read_data(request, inputs, earlier)
    labels = Compress.labels_used
    inherited = original.trained_classes if earlier is None else earlier.inherited
    split, checked = split_for_imitation(request, sets, inputs, inherited, earlier)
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
        false_accept_rate=false_accept_rate_of(request, original),
        cache_bytes=validation_bytes,
    )
    return Plan(
        method_name="compress",
        method_class=Compress,
        setup=setup,
        settings=_resolve_settings(request, stages, setup, split, trained, earlier is None),
        sets=sets,
        split=split,
        validation=validation,
        runtime=runtime,
        notes=describe_split(sets, split, labels, checked),
        inherited=inherited,
        trained=trained,
        original=original,
        checked=checked,
    )


def _check_stages(request: Request, stages: Stages) -> None:
    fewest = 3 if stages.sparsity else 2
    reason = " Pruning takes one for zero, and one on each side." if stages.sparsity else ""
    size, *others = stages.clusters
    require(
        not others and (size == 0 or fewest <= size <= MOST_CLUSTERS),
        f"--clusters must be one number from {fewest} to {MOST_CLUSTERS:,}, or 0 for no "
        f"clustering.{reason}",
    )
    require(
        stages.pattern == "any" or stages.sparsity == 0.5,
        "--pattern 2:4 prunes half of the weights. Give --sparsity 0.5 with it.",
    )
    require(
        stages.compensate or "layers" not in request,
        "--layers needs compensation. Leave out --no-compensate.",
    )
    budgets = [flag(name) for name in _BUDGETS if name in request]
    require(len(budgets) < 2, "Give --max-mb or --max-loss, not both.")
    if budgets:
        for name, value in _UNDER_A_BUDGET.items():
            require(
                getattr(stages, name) == value,
                f"{budgets[0]} chooses how each layer is compressed. Leave out {flag(name)}.",
            )


def _resolve_settings(
    request: Request,
    stages: Stages,
    setup: Setup,
    split: Split,
    trained: TrainedClasses,
    is_new: bool,
) -> Settings:
    """It also prepares the model that trains, unless a checkpoint will bring that. Collective."""
    model = setup.embedder
    layers = choose_layers(model, stages.skip)
    max_mb, max_loss = map(request.resolve, _BUDGETS)
    require(
        max_loss is None or split.validation is not None,
        "--max-loss needs labelled images to measure Recall@1 on. Give them as --validate or "
        "--holdout, or use --max-mb.",
    )
    count = len(stages.names)
    require(
        setup.length.steps >= count,
        f"{count} stages need at least as many steps. Raise --steps or --epochs.",
    )
    original = copy.deepcopy(model).requires_grad_(False)
    seen = setup.length.steps * setup.batches.images_per_step
    images = ProbeImages(setup.catalog, model, setup.batches.seed, seen)
    if share := request.resolve("remove_channels"):
        _remove_channels(model, stages, share, images, is_new)
    if is_new and stages.compensate:
        smooth_activations(model, layers, images.for_smoothing())

    entries = None
    if "layers" not in request and max_mb is not None:
        budget = Budget(model, stages.skip, images)
        entries = as_entries(budget.for_size(max_mb, description_bytes(model.spec, trained)))
    elif "layers" not in request and max_loss is not None:
        validation = ValidationImages(split, model.spec)
        least = validation.measure(original).metrics.recall_at_1 - max_loss / 100
        entries = as_entries(Budget(model, stages.skip, images).for_loss(validation, least))
    elif is_new and stages.compensate and not {"layers", "clusters"} & request.given.keys():
        entries = _spare_the_neck(model, list(layers))
    own = parse_choices(request.resolve("layers", from_leader(entries)), list(layers))
    usual = Choice(stages.clusters[0], stages.sparsity)
    require(
        usual.values or not any(choice.values for choice in own.values()),
        "--layers cannot cluster a layer when --clusters 0 skips that stage. Leave out --clusters.",
    )
    choices = {name: own.get(name, usual) for name in layers}
    return Settings(stages, choices, original, images, max_mb, max_loss)


def _spare_the_neck(model: Embedder, names: list[str]) -> tuple[str, ...]:
    """A transformer's neck magnifies faint features, and errors in its own weights with them."""
    if model.adapter.patch_size is None:
        return ()
    spared = {name: Choice(0, 0.0) for name in names if name.startswith("neck.")}
    if spared:
        log.info("A transformer's neck is sensitive, so it is only rounded. --layers changes that.")
    return as_entries(spared)


def _remove_channels(
    model: Embedder, stages: Stages, share: float, images: ProbeImages, is_new: bool
) -> None:
    layers = choose_layers(model, stages.skip)
    links = find_links(model, layers, images.for_smoothing()[:2])
    require(
        links,
        f"{model.spec.backbone} has no channels that one layer makes and only the next reads, as "
        "in a ResNet's blocks or a transformer's MLPs. Leave out --remove-channels.",
    )
    moments = None
    if is_new:
        readers = {link.reader: layers[link.reader] for link in links}
        moments = input_moments(model, readers, images.for_moments())
        log.info(f"Removing {share:.0%} of the channels between {len(links)} pairs of layers.")
    remove_channels(model, links, share, moments)
