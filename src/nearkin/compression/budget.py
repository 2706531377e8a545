"""Spending a file's bytes on the layers where they lower the error most."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.compression.centroids import first_centroids, first_centroids_with_zero
from nearkin.compression.codebooks import LLOYD_STEPS
from nearkin.compression.compensation import Compensation
from nearkin.compression.equalizing import channel_sizes
from nearkin.compression.pruning import largest
from nearkin.seeds import generator

_SAMPLED_CHANNELS = 48
_SAMPLED_WEIGHTS = 1 << 13


class Choice(NamedTuple):
    """What is done to one layer. With 0 `values` it is not clustered."""

    values: int
    sparsity: float


# The most values for each number of bits that a file can give a weight.
CHOICES = (
    *(Choice(values, 0.0) for values in (0, 16, 6, 4, 3)),
    *(Choice(values, 0.5) for values in (16, 7, 3)),
    Choice(3, 0.75),
)


class Cost(NamedTuple):
    bytes: int
    error: float


def estimate_errors(
    weight: Tensor, groups: int, moments: Tensor, sensitivities: Tensor
) -> dict[Choice, float]:
    """The embedding's squared error for each choice, tried on some of the layer's channels."""
    sizes = channel_sizes(weight)
    scaled = weight.flatten(1) / sizes[:, None]
    importance = float((sensitivities * sizes**2).sum())
    if groups == 1:
        scaled = scaled[:: max(1, len(scaled) // _SAMPLED_CHANNELS)]
    compensation = Compensation.of(moments, groups)
    errors = {}
    for choice in CHOICES:
        change = _tried(choice, scaled, compensation) - scaled
        errors[choice] = importance * float(compensation.output_squares(change).mean())
    return errors


def _tried(choice: Choice, weight: Tensor, compensation: Compensation) -> Tensor:
    if not choice.values:
        return weight
    mask = None
    kept = weight
    if choice.sparsity:
        mask = largest(compensation.importance(weight), choice.sparsity)
        kept = weight[mask]
    random = generator("budget")
    sample = random.choice(kept.flatten().cpu().double().numpy(), _SAMPLED_WEIGHTS)
    choose = first_centroids_with_zero if choice.sparsity else first_centroids
    centroids = choose(sample, choice.values, "kmeans++", LLOYD_STEPS, random)
    return compensation.snapped(weight, torch.from_numpy(centroids).to(weight)[None], mask)


def best_within(costs: Mapping[str, Mapping[Choice, Cost]], limit: float) -> dict[str, Choice]:
    """Start from the smallest, and keep making the change that removes most error for a byte."""
    chosen = {name: min(its, key=its.__getitem__) for name, its in costs.items()}
    while changes := _improvements(costs, chosen, limit - total_bytes(costs, chosen)):
        _, name, choice = max(changes)
        chosen[name] = choice
    return chosen


def total_bytes(costs: Mapping[str, Mapping[Choice, Cost]], chosen: Mapping[str, Choice]) -> int:
    return sum(costs[name][choice].bytes for name, choice in chosen.items())


def _improvements(
    costs: Mapping[str, Mapping[Choice, Cost]],
    chosen: Mapping[str, Choice],
    room: float,
) -> list[tuple[float, str, Choice]]:
    """Each change that lowers the error and fits, with the error that it removes for each byte."""
    found = []
    for name, its in costs.items():
        now = its[chosen[name]]
        for choice, cost in its.items():
            added = cost.bytes - now.bytes
            if cost.error < now.error and added <= room:
                found.append(((now.error - cost.error) / max(added, 1), name, choice))
    return found
