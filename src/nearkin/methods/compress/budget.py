"""Choosing each layer's values and sparsity, for `--max-mb` and `--max-loss`."""

import copy
import math
from collections.abc import Mapping

import numpy as np

from nearkin.compression.budget import (
    CHOICES,
    Choice,
    Cost,
    best_within,
    estimate_errors,
    total_bytes,
)
from nearkin.compression.codebooks import LLOYD_STEPS, Clustering
from nearkin.compression.layers import choose_layers, plain_state_dict, prepare_layers
from nearkin.compression.moments import input_moments
from nearkin.compression.norms import recalibrating_norms
from nearkin.compression.pruning import prune_at_once
from nearkin.compression.sensitivity import output_sensitivities
from nearkin.distributed.messages import from_leader
from nearkin.errors import require
from nearkin.evaluation.validating import ValidationImages
from nearkin.exporting.int8_graph import bytes_beside_weights
from nearkin.exporting.onnx_file import description_bytes
from nearkin.exporting.packing import stored_bytes
from nearkin.methods.compress.probe_images import ProbeImages
from nearkin.methods.compress.settings import Settings
from nearkin.models.embedder import Embedder
from nearkin.progress import log, progress

BYTES_PER_MB = 1e6

_TRIED_SIZES = 4


def choose_within_budget(
    model: Embedder, original: Embedder, settings: Settings, images: ProbeImages
) -> dict[str, Choice]:
    """Collective."""
    stages = settings.stages
    budget = Budget(model, stages.skip, images)
    if stages.max_loss is not None:
        validation = ValidationImages(settings.split, model.spec)
        least = validation.measure(original).metrics.recall_at_1 - stages.max_loss / 100
        return from_leader(budget.for_loss(validation, least))
    assert stages.max_mb is not None
    description = description_bytes(model.spec, settings.trained)
    return from_leader(budget.for_size(stages.max_mb, description))


class Budget:
    """What each choice would cost each layer of a model, in bytes and in error."""

    def __init__(self, model: Embedder, skip: tuple[str, ...], images: ProbeImages) -> None:
        self._model = model
        self._skip = skip
        self._images = images
        layers = choose_layers(model, skip)
        self._moments = input_moments(model, layers, images.for_moments())
        sensitivities = output_sensitivities(model, layers, images.for_gradients())
        self._sensitivities = sensitivities
        self._costs: dict[str, dict[Choice, Cost]] = {}
        with progress("Weighing layers", len(layers)) as advance:
            for name, layer in layers.items():
                weight = layer.get_parameter("weight").detach()
                errors = {CHOICES[0]: 0.0}  # a layer that cannot be measured is only rounded
                if name in self._moments and name in sensitivities:
                    groups = getattr(layer, "groups", 1)
                    errors = estimate_errors(
                        weight, groups, self._moments[name], sensitivities[name]
                    )
                self._costs[name] = {
                    choice: Cost(_bytes_of(weight.numel(), choice), error)
                    for choice, error in errors.items()
                    if choice.values < weight.numel()
                }
                advance()

    def for_size(self, megabytes: float, description_bytes: int) -> dict[str, Choice]:
        beside = bytes_beside_weights(self._model, list(self._costs)) + description_bytes
        chosen = best_within(self._costs, megabytes * BYTES_PER_MB - beside)
        needed = (total_bytes(self._costs, chosen) + beside) / BYTES_PER_MB
        require(
            needed <= megabytes,
            f"This model needs at least --max-mb {math.ceil(100 * needed) / 100}. For less, give "
            "--remove-channels, or distil it into a smaller backbone.",
        )
        return chosen

    def for_loss(self, validation: ValidationImages, least_recall: float) -> dict[str, Choice]:
        """The smallest of some sizes that reaches a Recall@1 before any training. Collective."""
        ends = (best_within(self._costs, limit) for limit in (0, math.inf))
        low, high = (total_bytes(self._costs, chosen) for chosen in ends)
        for _ in range(_TRIED_SIZES):
            middle = int(np.sqrt(low * high))
            tried = self._compressed(best_within(self._costs, middle))
            recall = validation.measure(tried).metrics.recall_at_1
            log.info(f"With {middle / BYTES_PER_MB:.3f} MB of weights, Recall@1 is {recall:.1%}.")
            if recall >= least_recall:
                high = middle
            else:
                low = middle
        return best_within(self._costs, high)

    def _compressed(self, choices: Mapping[str, Choice]) -> Embedder:
        model = copy.deepcopy(self._model)
        clustering = Clustering("kmeans++", LLOYD_STEPS, False, False, 0)
        with recalibrating_norms(model, self._images.for_norms()):
            for name, layer in prepare_layers(model, self._skip).items():
                values, sparsity = choices[name]
                moments = self._moments.get(name)
                if sparsity:
                    prune_at_once(name, layer, sparsity, "any", moments, self._sensitivities[name])
                if values:
                    clustering.apply(name, layer, values, bool(sparsity), moments)
        plain = copy.deepcopy(self._model)
        plain.load_state_dict(plain_state_dict(model))
        return plain


def _bytes_of(weights: int, choice: Choice) -> int:
    return stored_bytes(weights, choice.values, int(choice.sparsity * weights))
