"""Magnitude pruning."""

import math

import torch
from torch import Tensor, nn

from nearkin.compression.compensation import Compensation
from nearkin.compression.layers import Layer, Names, prepare_layers
from nearkin.errors import require, require_choice
from nearkin.progress import log

PATTERNS = ("any", "2:4")


def prune(
    model: nn.Module, sparsity: float = 0.5, *, pattern: str = "any", skip: Names = ()
) -> None:
    """Hold the smallest weights of each layer at zero. Call it again to prune further.

    The pattern "2:4" zeroes the two smallest of every four input channels, so its sparsity is 0.5.
    """
    require(0 <= sparsity < 1, f"sparsity must be in [0, 1); got {sparsity}.")
    require_choice("pattern", pattern, PATTERNS)
    require(pattern == "any" or sparsity == 0.5, f"2:4 means a sparsity of 0.5; got {sparsity}.")
    for name, layer in prepare_layers(model, skip).items():
        require(
            not layer.compression.is_clustered,
            f"{name} is already clustered. Prune first, then cluster.",
        )
        layer.compression.mask = _mask(name, layer.weight.abs(), sparsity, pattern)


def prune_at_once(
    name: str,
    layer: Layer,
    sparsity: float,
    pattern: str,
    moments: Tensor | None,
    sensitivities: Tensor | None,
) -> None:
    """Zero the weights that the output misses least, and let the others make up for them.

    Without the `moments` of its inputs, the smallest go.
    """
    if moments is None:
        layer.compression.mask = _mask(name, layer.weight.abs(), sparsity, pattern)
        return
    compensation = Compensation.of(moments, layer.groups)
    weight = layer.weight
    mask = _mask(name, compensation.importance(weight, sensitivities), sparsity, pattern)
    layer.latent.detach().copy_(compensation.pruned(weight, mask))
    layer.compression.mask = mask


def _mask(name: str, sizes: Tensor, sparsity: float, pattern: str) -> Tensor:
    if pattern == "2:4" and sizes.shape[1] % 4 == 0:
        groups = sizes.movedim(1, -1).unflatten(-1, (-1, 4))
        kept: Tensor = groups.argsort(dim=-1, stable=True).argsort(dim=-1) >= 2
        return kept.flatten(-2).movedim(-1, 1).contiguous()
    if pattern == "2:4":
        log.warning(f"{name} has {sizes.shape[1]} inputs, not fours, so it is pruned freely.")
    return largest(sizes, sparsity)


def cubic_sparsity(step: int, steps: int, final: float, initial: float = 0.0) -> float:
    """The sparsity after `step` of `steps`: fast at first, then slowly (Zhu and Gupta, 2017)."""
    progress = min(1.0, max(0, step) / steps) if steps > 0 else 1.0
    return final + (initial - final) * (1 - progress) ** 3


def largest(sizes: Tensor, sparsity: float) -> Tensor:
    """False at exactly that share, the smallest. Among equals, the first go."""
    flat = sizes.flatten()
    dropped = math.ceil(sparsity * len(flat))
    if not dropped:
        return torch.ones_like(sizes, dtype=torch.bool)
    bar = flat.kthvalue(dropped).values
    ties = flat == bar
    spared = ties & (ties.cumsum(0) > dropped - (flat < bar).sum())
    return ((flat > bar) | spared).view(sizes.shape)
