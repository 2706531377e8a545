"""Optimiser updates that read, change and write each sampled row in one pass."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from nearkin.kernels.fused.launching import launch

_BLOCK = 1024


def sgd_rows(
    table: Tensor, rows: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
) -> None:
    """`gradient` has a row for each of `rows`, which are distinct."""
    launch(
        sgd_kernel, (triton.cdiv(gradient.numel(), _BLOCK),),
        table, rows, gradient, state.get("momentum_buffer", table), gradient.numel(),
        *(float(group[name]) for name in ("lr", "momentum", "weight_decay")),
        WIDTH=table[0].numel(), HAS_MOMENTUM="momentum_buffer" in state, BLOCK=_BLOCK,
    )  # fmt: skip


def adamw_rows(
    table: Tensor, rows: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
) -> None:
    """The same for AdamW. The rows' bias corrections come from float64, as 1 − βⁿ cancels."""
    steps = state["row_steps"].index_select(0, rows).add_(1)
    state["row_steps"].index_copy_(0, rows, steps)
    corrections = [(1 - beta ** steps.double()).float() for beta in group["betas"]]
    launch(
        adamw_kernel, (triton.cdiv(gradient.numel(), _BLOCK),),
        table, rows, gradient, state["exp_avg"], state["exp_avg_sq"], *corrections,
        gradient.numel(), *(float(group[name]) for name in ("lr", "eps", "weight_decay")),
        *(1.0 - beta for beta in group["betas"]), WIDTH=table[0].numel(), BLOCK=_BLOCK,
    )  # fmt: skip


@triton.jit
def _places(rows, count, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """This program's values: where they are in the gradient and in the table, and which exist."""
    sampled = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = sampled < count
    return (
        sampled,
        tl.load(rows + sampled // WIDTH, inside, other=0) * WIDTH + sampled % WIDTH,
        inside,
    )


@triton.jit
def sgd_kernel(
    table, rows, gradient, velocities, count, lr, momentum, decay,
    WIDTH: tl.constexpr, HAS_MOMENTUM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    sampled, places, inside = _places(rows, count, WIDTH, BLOCK)
    weights = tl.load(table + places, inside)
    update = tl.load(gradient + sampled, inside) + decay * weights
    if HAS_MOMENTUM:
        update += momentum * tl.load(velocities + places, inside)
        tl.store(velocities + places, update, inside)
    tl.store(table + places, weights - lr * update, inside)


@triton.jit
def adamw_kernel(
    table, rows, gradient, means, squares, mean_corrections, square_corrections, count,
    lr, eps, decay, mean_rate, square_rate, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    sampled, places, inside = _places(rows, count, WIDTH, BLOCK)
    slope = tl.load(gradient + sampled, inside)
    mean = tl.load(means + places, inside)
    square = tl.load(squares + places, inside, other=0.0)
    mean += mean_rate * (slope - mean)
    square += square_rate * (slope * slope - square)
    tl.store(means + places, mean, inside)
    tl.store(squares + places, square, inside)
    mean /= tl.load(mean_corrections + sampled // WIDTH, inside, other=1.0)
    square /= tl.load(square_corrections + sampled // WIDTH, inside, other=1.0)
    weights = tl.load(table + places, inside) * (1 - lr * decay)
    tl.store(table + places, weights - lr * mean / (tl.sqrt(square) + eps), inside)
