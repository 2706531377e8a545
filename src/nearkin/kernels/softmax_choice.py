"""Choosing between the tiled softmax and its Triton kernels."""

import torch
from torch import Tensor

from nearkin.kernels.dispatch import agree, samples, uses_triton
from nearkin.kernels.softmax import NegativeRule, TiledSoftmax, Workspace
from nearkin.kernels.tiles import unit_rows

_WIDEST = 512  # wider rows do not fit a program's registers


def choose_softmax(centers: Tensor, rule: NegativeRule, dtype: torch.dtype) -> type[TiledSoftmax]:
    device, dim = centers.device, centers.shape[-1]
    is_covered = centers.ndim == 2 and dim <= _WIDEST and rule.circle_margin is None

    def check() -> bool:
        results = (_try(kind, dim, dtype, device) for kind in (_fused(), TiledSoftmax))
        return agree(next(results), next(results), dtype)

    if is_covered and uses_triton("the margin softmax", device, (dim, dtype), check):
        return _fused()
    return TiledSoftmax


def _fused() -> type[TiledSoftmax]:
    from nearkin.kernels.fused.softmax import FusedSoftmax

    return FusedSoftmax


def _try(
    kind: type[TiledSoftmax], dim: int, dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Both passes, on shapes that no block size divides."""
    embeddings, table, weights = samples(device, (70, dim), (301, 1, dim), (70,))
    rows, targets = torch.arange(0, 301, 2, device=device), torch.arange(70) * 2 - 1
    softmax = kind(rows, targets, NegativeRule(8.0), None, dtype, Workspace())
    embeddings = unit_rows(embeddings)
    summary = softmax.forward(embeddings, table, torch.zeros_like(weights), keep=True, sums=True)
    gradients = softmax.backward(embeddings, table, summary.log_sum_exp, weights, weights / 100)
    return [*summary, *gradients]
