"""The plan of `nearkin compress`."""

from functools import partial

import torch

from nearkin.compression.budget import Choice
from nearkin.compression.codebooks import MOST_CLUSTERS
from nearkin.compression.layers import choose_layers
from nearkin.distributed.messages import failing_together
from nearkin.embedding.model import ModelLike, load_embedder
from nearkin.errors import require
from nearkin.methods.compress.method import Compress
from nearkin.methods.compress.settings import Settings, Stages, as_entries, parse_choices
from nearkin.models.embedder import Embedder
from nearkin.planning.completing import complete_plan
from nearkin.planning.imitation import read_for_imitation
from nearkin.planning.plan import EarlierStart, Inputs, Plan, RunData
from nearkin.planning.setup import lazy_statistics, resolve_preset
from nearkin.progress import log
from nearkin.settings.request import Request
from nearkin.settings.values import flag
from nearkin.training.setup import Setup, Situation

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
    with failing_together():
        embedder, original = load_embedder(model, request.given.get("size"))
    request.resolve("size", embedder.spec.size)
    # A run that began before there was compensation goes on without it.
    stages = request.resolve_group(Stages, compensate=earlier is None)
    _check_stages(request, stages)
    request.resolve("keep", "last")  # whatever it scores, as only the last stage is exported
    inherited = original.trained_classes if earlier is None else earlier.inherited
    data = read_for_imitation(request, inputs, inherited, earlier)
    catalog = data.split.training
    preset = resolve_preset(request, lazy_statistics(catalog))
    situation = Situation(catalog, Compress.labels_used, embedder.to(device), True, preset)
    resolve = partial(_resolve_settings, stages, data, earlier is None)
    return complete_plan(request, data, situation, "compress", Compress, resolve, original)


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
        stages.compensate or not request.given.get("layers"),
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
    stages: Stages, data: RunData, is_new: bool, request: Request, setup: Setup
) -> Settings:
    names = list(choose_layers(setup.embedder, stages.skip))
    require(
        stages.max_loss is None or data.split.validation is not None,
        "--max-loss needs labelled images to measure Recall@1 on. Give them as --validate or "
        "--holdout, or use --max-mb.",
    )
    count = len(stages.names)
    require(
        setup.length.steps >= count,
        f"{count} stages need at least as many steps. Raise --steps or --epochs.",
    )
    if "layers" not in request and any(name in request for name in _BUDGETS):
        return Settings(stages, None, is_new, data.split, data.trained)
    entries = None
    if is_new and stages.compensate and not {"layers", "clusters"} & request.given.keys():
        entries = _spare_the_neck(setup.embedder, names)
    own = parse_choices(request.resolve("layers", entries), names)
    usual = Choice(stages.clusters[0], stages.sparsity)
    require(
        usual.values or not any(choice.values for choice in own.values()),
        "--layers cannot cluster a layer when --clusters 0 skips that stage. Leave out --clusters.",
    )
    choices = {name: own.get(name, usual) for name in names}
    return Settings(stages, choices, is_new, data.split, data.trained)


def _spare_the_neck(model: Embedder, names: list[str]) -> tuple[str, ...]:
    """A transformer's neck magnifies faint features, and errors in its own weights with them."""
    if model.adapter.patch_size is None:
        return ()
    spared = {name: Choice(0, 0.0) for name in names if name.startswith("neck.")}
    if spared:
        log.info("A transformer's neck is sensitive, so it is only rounded. --layers changes that.")
    return as_entries(spared)
