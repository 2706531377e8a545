"""The plan of `nearkin train`."""

from typing import Any

import torch

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import holdout_before_refit
from nearkin.distributed.messages import failing_together
from nearkin.errors import InputError, require_choice
from nearkin.methods import METHODS
from nearkin.methods.neck_only import NeckOnly
from nearkin.methods.supervised import Supervised
from nearkin.planning.choosing.chooser import Chooser
from nearkin.planning.completing import complete_plan
from nearkin.planning.data import read_data, split_data, usable_images
from nearkin.planning.plan import EarlierStart, Inputs, Plan, RunData
from nearkin.planning.setup import lazy_statistics, resolve_preset
from nearkin.planning.starting_model import create_starting_model, inherited_classes, rebuild_model
from nearkin.progress import log
from nearkin.settings.request import Options, Request
from nearkin.settings.train import TRAIN_OPTIONS
from nearkin.settings.values import AUTO
from nearkin.training.setup import Situation

_BACKGROUNDS = 0.5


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
    sets = read_data(request, inputs, earlier)
    name = _resolve_method(request, sets.training)
    method = METHODS[name]
    labels = method.resolve_labels(request, is_automatic="method" not in request)
    with failing_together():
        inherited = inherited_classes(request, inputs) if earlier is None else earlier.inherited
    usable = usable_images(sets.training, labels, inputs)
    chooses_model = earlier is None and inputs.is_model_open and method is Supervised
    holds_classes = sets.validation is None and request.given.get("holdout_by") != "time"
    if chooses_model and holds_classes and request.given.get("refit", True):
        request.resolve("holdout", holdout_before_refit(usable))
    split = split_data(request, sets, usable, inherited, earlier)

    statistics = lazy_statistics(split.training)
    if chooses_model:
        Chooser(request, split, statistics(), device).choose()
    preset = resolve_preset(request, statistics)
    if method is Supervised and split.training.num_boxes:  # a run goes on as it began
        request.resolve("backgrounds", 0.0 if earlier or preset == "none" else _BACKGROUNDS)
    if earlier is None:
        embedder = create_starting_model(request, inputs, preset, lambda: statistics().typical_size)
    else:
        embedder = rebuild_model(request, inputs, earlier.spec)
    is_pretrained = request.resolve("weights") != "none"
    situation = Situation(split.training, labels, embedder.to(device), is_pretrained, preset)
    if request.resolve("tune") == "neck":
        method = NeckOnly
    data = RunData.of(sets, split, inherited)
    return complete_plan(request, data, situation, name, method, method.resolve)


def _resolve_method(request: Request, catalog: Catalog) -> str:
    if "method" in request:
        return str(request.resolve("method"))
    for name, method in METHODS.items():
        if reason := method.reason_to_choose(catalog):
            log.info(f"Chose --method {name}: {reason}.")
            return str(request.resolve("method", name))
    raise InputError("No method suits this data by itself. Name one with --method.")
