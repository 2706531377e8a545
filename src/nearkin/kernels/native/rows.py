"""The updates of rows.c. `rows` are distinct, or None for every row."""

from typing import Any

from torch import Tensor

from nearkin.kernels.native.compiling import library

State = dict[str, Tensor]


def sgd_rows(
    table: Tensor, rows: Tensor | None, gradient: Tensor, state: State, group: dict[str, Any]
) -> None:
    numbers = (float(group[name]) for name in ("lr", "momentum", "weight_decay"))
    run = library("rows.c", WIDTH=table[0].numel())
    run("sgd", table, rows, len(gradient), gradient, state.get("momentum_buffer"), *numbers)


def adamw_rows(
    table: Tensor, rows: Tensor | None, gradient: Tensor, state: State, group: dict[str, Any]
) -> None:
    moments = (state[name] for name in ("exp_avg", "exp_avg_sq", "row_steps"))
    numbers = map(float, (group["lr"], *group["betas"], group["eps"], group["weight_decay"]))
    run = library("rows.c", WIDTH=table[0].numel())
    run("adamw", table, rows, len(gradient), gradient, *moments, *numbers)
