"""Recalibrating batch norm after weights have changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from nearkin.compression.observing import evaluating


@contextmanager
def recalibrating_norms(model: nn.Module, batch: Any) -> Iterator[None]:
    """After the block, move each batch norm's statistics by as much as the block moved its input.

    On `batch`, every norm then gives the mean and variance that it gave before. Unlike measuring
    the statistics afresh, this leaves an unchanged model alone, whatever data it trained on.
    """
    before: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def follow(norm: Any, variance: Tensor, mean: Tensor) -> None:
        if norm in before:  # a norm that runs twice is moved once
            old_variance, old_mean = before.pop(norm)
            ratio = (variance + norm.eps) / (old_variance + norm.eps)
            norm.running_mean.sub_(old_mean).mul_(ratio.sqrt()).add_(mean)
            norm.running_var.add_(norm.eps).mul_(ratio).sub_(norm.eps).clamp_min_(0)

    _visit_norms(
        model, batch, lambda norm, variance, mean: before.setdefault(norm, (variance, mean))
    )
    yield
    _visit_norms(model, batch, follow)


def running_norms(model: nn.Module) -> list[_BatchNorm]:
    """The batch norms that keep statistics."""
    return [m for m in model.modules() if isinstance(m, _BatchNorm) and m.running_var is not None]


@torch.no_grad()
def _visit_norms(model: nn.Module, batch: Any, visit: Callable[[Any, Tensor, Tensor], Any]) -> None:
    def measure(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].float()
        axes = [0, *range(2, x.ndim)]
        mean = x.mean(axes, keepdim=True)  # two passes are quicker than `var_mean` on a CPU
        visit(norm, (x - mean).square_().mean(axes), mean.flatten())

    if norms := running_norms(model):
        with evaluating(model, before=[(norm, measure) for norm in norms]):
            model(batch)
