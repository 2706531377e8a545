"""Decisions about gradients that all ranks must take alike."""

from collections.abc import Iterable

import torch
from torch import Tensor

from nearkin.distributed.collectives import all_max, all_sum
from nearkin.kernels.hardware import CPU, widest_float
from nearkin.optim.rows import gradient_rows


def _gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def _stored_values(gradient: Tensor) -> Tensor:
    return gradient._values() if gradient.is_sparse else gradient


def _squared_norm(gradients: list[Tensor]) -> Tensor:
    device = gradients[0].device if gradients else CPU
    total = torch.zeros((), dtype=widest_float(device), device=device)
    for gradient in gradients:
        values = torch.atleast_2d(gradient_rows(gradient)[1]).flatten(1)
        # Row by row, because one float32 sum over a whole table loses several digits.
        norms = torch.linalg.vector_norm(values, dim=1).to(total.dtype)
        total = total + norms.square().sum()
    return total


@torch.no_grad()
def clip_grad_norm(
    replicated: Iterable[Tensor], sharded: Iterable[Tensor], max_norm: float
) -> Tensor:
    """Scale all gradients so that their joint norm is at most `max_norm`; return the norm before.

    `replicated` parameters are the same on every rank (under DDP) and count once. `sharded` ones,
    such as `head.parameters()`, are summed over the ranks.
    """
    once, summed = _gradients(replicated), _gradients(sharded)
    norm = (_squared_norm(once).float() + all_sum(_squared_norm(summed)).float()).sqrt()
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    for gradient in once + summed:
        _stored_values(gradient).mul_(factor)
    return norm


@torch.no_grad()
def agree_on_overflow(*optimizers: torch.optim.Optimizer) -> bool:
    """If any rank has a gradient that is not finite, mark every optimiser's as such on all ranks.

    Call it between `backward` and `GradScaler.unscale_` or `step`. The scaler then skips the same
    steps and keeps the same scale everywhere. Without a scaler, skip the step if it returns True.
    """
    groups = [
        [
            values
            for group in optimizer.param_groups
            for values in map(_stored_values, _gradients(group["params"]))
            if values.numel()
        ]
        for optimizer in optimizers
    ]
    extremes = [torch.stack(values.aminmax()) for group in groups for values in group]
    finite = torch.cat(extremes).isfinite().all() if extremes else torch.tensor(True)
    overflowed = bool(all_max((~finite).int()))
    if overflowed:
        for values in (group[0] for group in groups if group):
            values.fill_(torch.inf)
    return overflowed
