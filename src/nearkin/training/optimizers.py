"""A run's optimisers, and the rates that suit them."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from nearkin.optim.lars import LARC, LARS
from nearkin.optim.rows import RowAdamW, RowOptimizer, RowSGD
from nearkin.settings.groups import Head, Optimization

BASE_BATCH = 256  # the batch size that published rates are given for

_MOMENTUM = 0.9
_BETAS = (0.9, 0.99)


def default_sgd_rate(is_pretrained: bool) -> float:
    return 0.01 if is_pretrained else 0.1


def create_optimizer(
    settings: Optimization, parameters: Iterable[Tensor], rate_shares: Mapping[Any, float] = {}
) -> Optimizer:
    """The optimiser of what all ranks replicate. `rate_shares` slows some of the parameters."""
    by_share: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            by_share.setdefault(rate_shares.get(parameter, 1.0), []).append(parameter)
    is_layerwise = settings.optimizer in ("lars", "larc")  # they have their own rule for decay
    groups: list[dict[str, Any]] = []
    for share, alike in sorted(by_share.items(), reverse=True):  # the first group's rate is logged
        rate = settings.lr * share
        weights = [p for p in alike if p.ndim > 1 or is_layerwise]
        norms_and_biases = [p for p in alike if p.ndim <= 1 and not is_layerwise]
        groups.append({"params": weights, "lr": rate})
        groups.append({"params": norms_and_biases, "lr": rate, "weight_decay": 0.0})
    options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=_BETAS, fused=True, **options)
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=_MOMENTUM, **options)
    layerwise = LARS if settings.optimizer == "lars" else LARC
    return layerwise(groups, momentum=_MOMENTUM, **options)


def create_row_optimizer(
    settings: Optimization, head: Head, tables: Iterable[Tensor]
) -> RowOptimizer:
    """The optimiser of the class centres."""
    lr = head.head_lr
    if head.head_optimizer == "plain":
        return RowSGD(tables, lr=lr)
    if settings.optimizer == "adamw":
        return RowAdamW(tables, lr=lr, betas=_BETAS, weight_decay=settings.weight_decay)
    return RowSGD(tables, lr=lr, momentum=_MOMENTUM, weight_decay=settings.weight_decay)
