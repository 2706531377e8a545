"""Choosing between the tiled softmax and its Triton and C kernels."""

import torch
from torch import Tensor

from nearkin.kernels.dispatch import agree, samples, uses_c, uses_triton
from nearkin.kernels.native.softmax import NativeSoftmax
from nearkin.kernels.softmax import NegativeRule, TiledSoftmax, Workspace
from nearkin.kernels.tiles import unit_rows

_NAME = "the margin softmax"
_WIDEST = 512  # wider rows do not fit a Triton program's registers
_HIGHEST_SCALE = 64  # of the C kernel, as exp(88) overflows and a sum may have exp(20) terms


def choose_softmax(
    centers: Tensor, rule: NegativeRule, dtype: torch.dtype, *, is_plain: bool
) -> type[TiledSoftmax]:
    """`is_plain` says that every feature is used, and no sum of logits."""
    device, dim = centers.device, centers.shape[-1]
    if centers.ndim > 2 or rule.circle_margin is not None:
        return TiledSoftmax

    def agrees(kind: type[TiledSoftmax], sums: bool) -> bool:
        results = (_try(each, dim, dtype, device, sums) for each in (kind, TiledSoftmax))
        return agree(next(results), next(results), dtype)

    if dim <= _WIDEST and uses_triton(_NAME, device, (dim, dtype), lambda: agrees(_fused(), True)):
        return _fused()
    has_range = dtype != torch.float16 and rule.scale <= _HIGHEST_SCALE
    is_covered = is_plain and has_range and rule.filter_above is None
    if is_covered and uses_c(_NAME, centers, (dim, dtype), lambda: agrees(NativeSoftmax, False)):
        return NativeSoftmax
    return TiledSoftmax


def _fused() -> type[TiledSoftmax]:
    from nearkin.kernels.fused.softmax import FusedSoftmax

    return FusedSoftmax


def _try(
    kind: type[TiledSoftmax], dim: int, dtype: torch.dtype, device: torch.device, sums: bool
) -> list[Tensor]:
    """Both passes, on shapes that no block size divides."""
    embeddings, table, weights = samples(device, (70, dim), (301, 1, dim), (70,))
    rows, targets = torch.arange(0, 301, 2, device=device), torch.arange(70) * 2 - 1
    log_counts = rows % 3 / 2
    softmax = kind(rows, targets, NegativeRule(8.0), None, dtype, Workspace(), log_counts)
    embeddings = unit_rows(embeddings)
    summary = softmax.forward(embeddings, table, torch.zeros_like(weights), keep=True, sums=sums)
    of_sums = weights / 100 if sums else None
    gradients = softmax.backward(embeddings, table, summary.log_sum_exp, weights, of_sums)
    return [*summary, *gradients]
