"""Collectives that accept uneven shares, and cost nothing in a world of one.

The differentiable ones follow DDP's convention. Every rank calls `backward` on the same global
loss, so a local input receives world size × its true gradient, and DDP's mean cancels the factor.
"""

from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor

from nearkin.distributed.host import host_group
from nearkin.distributed.ranks import rank, world_size


def _group_for(tensor: Tensor) -> dist.ProcessGroup | None:
    """None is the default group."""
    return host_group() if tensor.device.type == "cpu" else None


def _reduce(tensor: Tensor, operation: Any) -> Tensor:
    if world_size() == 1:
        return tensor
    result = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(result, operation, _group_for(tensor))
    return result


def all_sum(tensor: Tensor) -> Tensor:
    """The elementwise sum over ranks."""
    return _reduce(tensor, dist.ReduceOp.SUM)


def all_max(tensor: Tensor) -> Tensor:
    """The elementwise maximum over ranks."""
    return _reduce(tensor, dist.ReduceOp.MAX)


def all_stack(tensor: Tensor) -> Tensor:
    """Every rank's tensor, all of one shape, along a new first axis."""
    if world_size() == 1:
        return tensor[None]
    stacked = tensor.new_empty((world_size(), *tensor.shape))
    dist.all_gather(list(stacked), tensor.contiguous(), _group_for(tensor))
    return stacked


class Shares:
    """How the rows of a global array are divided among the ranks. Creating one is collective."""

    def __init__(self, local_rows: int) -> None:
        self.sizes: list[int] = all_stack(torch.tensor([local_rows]))[:, 0].tolist()
        self.total = sum(self.sizes)
        start = sum(self.sizes[: rank()])
        self.own = range(start, start + local_rows)

    def gather(self, local: Tensor) -> Tensor:
        """All ranks' rows in rank order. Gradients flow back to the owners."""
        if world_size() == 1:
            return local
        return cast(Tensor, _Gather.apply(local, self))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, shares: Shares) -> Tensor:
        ctx.own = shares.own
        # gloo cannot gather uneven tensors, so all are padded to the longest.
        padded = local.new_zeros((max(1, *shares.sizes), *local.shape[1:]))
        padded[: len(local)] = local
        parts = zip(all_stack(padded), shares.sizes, strict=True)
        return torch.cat([part[:size] for part, size in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return all_sum(gradient)[ctx.own.start : ctx.own.stop], None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        return all_sum(local)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * world_size()


def sum_of_losses(local: Tensor) -> Tensor:
    """The differentiable sum of every rank's part of a loss."""
    return local if world_size() == 1 else cast(Tensor, _Sum.apply(local))
