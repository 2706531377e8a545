"""Batch normalisation over the global batch, on any device and in any backbone."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nearkin.distributed.collectives import all_stack, all_sum
from nearkin.distributed.ranks import world_size


def global_batch_norm(*, counted: bool = True) -> AbstractContextManager[Any]:
    """Inside this context, batch norm in training mode uses all ranks' statistics.

    It intercepts the functional call, so timm's fused norm layers are covered and no module is
    replaced. A rank with no images runs a stand-in image with `counted=False`.
    """
    return GlobalBatchNormMode(counted) if world_size() > 1 else nullcontext()


class GlobalBatchNormMode(TorchFunctionMode):
    """The context behind `global_batch_norm`, which also works in a world of one."""

    def __init__(self, counted: bool) -> None:
        super().__init__()
        self._counted = counted

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.batch_norm and kwargs["training"]:
            return self._batch_norm(*args, **kwargs)
        return function(*args, **kwargs)

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        with torch.no_grad():
            count, mean, variance = _global_moments(x, self._counted)
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(variance * count / (count - 1), momentum)
        weight = torch.ones_like(mean) if weight is None else weight
        share = self._counted / count
        return cast(Tensor, _Normalise.apply(x, weight, bias, mean, variance, share, eps))


def _global_moments(x: Tensor, counted: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Count, mean and biased variance, each (channels,)."""
    local = torch.zeros(3, x.shape[1], dtype=torch.float64, device=x.device)
    if counted:
        local[0] = x.numel() // x.shape[1]
        local[1], local[2] = _local_moments(x)
    counts, means, variances = all_stack(local).unbind(1)  # each (ranks, channels)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    variance = (counts * (variances + (means - mean) ** 2)).sum(0) / count
    return count.float(), mean.float(), variance.float()


def _local_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype != torch.float32 or x.device.type != "cpu":
        # Passing float32 running statistics makes the result float32 for half inputs too.
        unused = torch.zeros(2, x.shape[1], device=x.device)
        return torch.batch_norm_update_stats(x, unused[0], unused[1], 0.0)
    # Each image alone, then float64: the result rounds alike however the batch is divided.
    # Otherwise a few ReLUs flip, which moves a deep network's gradient by a part in a thousand.
    cells = x.movedim(1, -1).reshape(len(x), -1, x.shape[1])  # a view, if channels are last
    means = cells.mean(1, keepdim=True)
    within = (cells - means).square_().mean(1).double().mean(0)
    between, mean = torch.var_mean(means[:, 0].double(), dim=0, correction=0)
    return mean, within + between


class _Normalise(torch.autograd.Function):
    """`share` is the weight of each local value in the global statistics."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        share: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance, share)
        ctx.eps, ctx.has_bias = eps, bias is not None
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance, share = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        # Alone, PyTorch's kernel does it all. Otherwise the statistics first count as constants,
        # and the part that flows through them is subtracted afterwards.
        is_alone = world_size() == 1
        direct, weight_gradient, bias_gradient = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, mean, variance, mean, inverse_std, is_alone, ctx.eps, [True] * 3
        )
        if not is_alone:
            totals = all_sum(torch.stack([weight_gradient, bias_gradient]))
            slope, offset = totals * (weight * inverse_std * share)
            direct -= F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        return direct, weight_gradient, bias_gradient if ctx.has_bias else None, *[None] * 4
