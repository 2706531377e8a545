"""Quantisation-aware training that keeps the zeros, the clusters, both or neither."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.codebooks import has_zeros, take_up_clusters
from nearkin.compression.layers import Layer, Names, prepare_layers
from nearkin.compression.observing import evaluating
from nearkin.errors import require
from nearkin.progress import log

_LEVELS = 255


def quantize(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    preserve_sparsity: bool = True,
    preserve_clusters: bool = True,
    weight_bits: int = 8,
    skip: Names = (),
) -> dict[str, str]:
    """Round weights to signed integers and layers' inputs to uint8, with gradients passing through.

    `batches` are inputs of the model, which set the ranges of the activations. Clusters and zeros
    may come from the other steps or from elsewhere. A layer that lacks them falls back, with a
    warning. Returns each layer's mode: "QAT", "PQAT", "CQAT" or "PCQAT".
    """
    require(2 <= weight_bits <= 8, f"weight_bits must be from 2 to 8; got {weight_bits}.")
    batches = list(batches)
    require(batches, "Give at least one batch, to set the ranges of the activations.")
    modes = {}
    for name, layer in prepare_layers(model, skip).items():
        modes[name] = round_weights(name, layer, preserve_sparsity, preserve_clusters, weight_bits)
        add_input_range(layer)
    calibrate_activations(model, batches)
    return modes


def round_weights(name: str, layer: Layer, sparsity: bool, clusters: bool, bits: int) -> str:
    """`quantize` for one layer's weights. It keeps the `sparsity` and `clusters` that it can."""
    compression, reasons = layer.compression, []
    if sparsity and not has_zeros(layer):
        sparsity = False
        reasons.append("it has no zeros")
    mask = layer.weight != 0 if sparsity else None
    if not (clusters and compression.is_clustered and compression.has_zero_centroid >= sparsity):
        layer.bake()
        compression.is_clustered = compression.has_zero_centroid = False
        if clusters and (reason := take_up_clusters(layer, sparsity)):
            reasons.append(reason)
    elif compression.mask is not None:
        layer.latent.detach().mul_(compression.mask)  # so that a weight set free starts at zero
    compression.mask = mask
    compression.int_limit = 2 ** (bits - 1) - 1
    mode = "P" * sparsity + "C" * compression.is_clustered + "QAT"
    if reasons:
        log.warning(f"{name} falls back to {mode}: {', and '.join(reasons)}.")
    return mode


def uint8_grid(low: float, high: float) -> tuple[float, int]:
    """The step and the zero point that cover a range and hold zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    step = (high - low) / _LEVELS or 1.0
    return step, round(-low / step)


class InputRange(nn.Module):
    """Rounds a layer's input to the uint8 grid of `bounds`. Gradients vanish outside them."""

    def __init__(self) -> None:
        super().__init__()
        self.bounds: tuple[float, float] | None = None
        self.is_observing = False

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_observing:
            seen = (*(self.bounds or ()), *(float(end) for end in inputs.aminmax()))
            self.bounds = min(seen), max(seen)
        if self.is_observing or self.bounds is None:
            return inputs
        step, zero = uint8_grid(*self.bounds)
        inside = inputs.float().clamp(-zero * step, (_LEVELS - zero) * step)
        return inside + (inside.detach() / step).round_().mul_(step).sub_(inside.detach())

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.bounds or (torch.nan, torch.nan), dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.bounds = None if state.isnan().any() else (float(state[0]), float(state[1]))


def add_input_range(layer: Layer) -> None:
    """It does nothing until it is calibrated."""
    if not hasattr(layer.module, "input_range"):
        layer.module.input_range = InputRange()
        layer.module.register_forward_pre_hook(_round_input)


def _round_input(module: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return module.input_range(inputs[0]), *inputs[1:]


@torch.no_grad()
def calibrate_activations(model: nn.Module, batches: Iterable[Any]) -> None:
    """Set each quantised layer's input range to the extremes that these batches give it."""
    ranges = [module for module in model.modules() if isinstance(module, InputRange)]
    for each in ranges:
        each.bounds, each.is_observing = None, True
    try:
        with evaluating(model):
            for batch in batches:
                model(batch)
    finally:
        for each in ranges:
            each.is_observing = False
