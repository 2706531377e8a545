"""Optimisers that touch only the rows which have a gradient."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from nearkin.errors import require
from nearkin.kernels.dispatch import agree, samples, uses_c, uses_triton
from nearkin.kernels.hardware import widest_float
from nearkin.kernels.memory import allocate
from nearkin.kernels.native import rows as native_rows
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import read_rows, tile_rows

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]
State = dict[str, Tensor]

_NAME = "row updates"


def gradient_rows(gradient: Tensor) -> tuple[Tensor | None, Tensor]:
    """The distinct rows of a gradient (None if it is dense) and their values."""
    if not gradient.is_sparse:
        return None, gradient
    require(gradient.sparse_dim() == 1, "A sparse gradient must be sparse in its rows only.")
    rows = gradient._indices()[0]
    # Autograd drops the coalesced flag, and coalescing again would copy every row.
    if not gradient.is_coalesced():
        gradient = gradient._coalesced_(bool((rows[1:] > rows[:-1]).all())).coalesce()
    return gradient._indices()[0], gradient._values()


class RowOptimizer(torch.optim.Optimizer):
    """Runs an update rule over tiles of rows. Every state tensor has one entry per row."""

    _kernel: str  # the rule's name among the Triton and C kernels

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        for name in ("lr", "weight_decay"):
            require(defaults[name] >= 0, f"{name} must not be negative; got {defaults[name]}.")
        super().__init__(params, defaults)

    def row_state(self, table: Tensor) -> State:
        """The state of a table, created at first use."""
        state: State = self.state[table]
        if not state:
            group = next(g for g in self.param_groups if any(p is table for p in g["params"]))
            state.update(self._new_state(table, group))
        return state

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the rows that have a gradient. The others neither decay nor coast."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.numel():
                    self._step_table(table, table.grad, group)
        return loss

    def _step_table(self, table: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        (rows, values), state = gradient_rows(torch.atleast_1d(gradient)), self.row_state(table)
        update = self._fastest_update(table, rows, state, group)
        update(table, rows, values, state, group)
        torch.autograd.graph.increment_version(table)  # fused updates do not

    def _fastest_update(
        self, table: Tensor, rows: Tensor | None, state: State, group: dict[str, Any]
    ) -> Callable[..., None]:
        def moved_by(update: Callable[..., None]) -> list[Tensor]:
            start, values = samples(table.device, (9, *table.shape[1:]), (3, *table.shape[1:]))
            moved, fresh = start.clone(), self._new_state(start, group)
            some = torch.tensor([0, 4, 8], device=table.device)
            for _ in range(2):
                update(moved, some, values, fresh, {**group, "lr": 0.1})
            return [moved - start, *fresh.values()]

        def check(update: Callable[..., None]) -> Callable[[], bool]:
            return lambda: agree(moved_by(update), moved_by(self._tiled_update), torch.float32)

        tensors = table, *state.values()
        is_plain = all(each.dtype == torch.float32 and each.is_contiguous() for each in tensors)
        if not is_plain or table.ndim < 2 or (rows is not None and not len(rows)):
            return self._tiled_update
        variant = self._kernel, table[0].numel(), len(state)
        if rows is not None and uses_triton(_NAME, table.device, variant, check(self._in_triton)):
            return self._in_triton
        return (
            self._in_c if uses_c(_NAME, table, variant, check(self._in_c)) else self._tiled_update
        )

    def _tiled_update(
        self,
        table: Tensor,
        rows: Tensor | None,
        values: Tensor,
        state: State,
        group: dict[str, Any],
    ) -> None:
        tables = [torch.atleast_1d(t) for t in (table, *state.values())]
        for span in spans(len(values), tile_rows(tables[0][0].numel(), table.device)):
            tiles = [read_rows(whole, rows, span) for whole in tables]
            its_state = dict(zip(state, tiles[1:], strict=True))
            self._update(tiles[0], values[span].contiguous(), its_state, group)
            if rows is not None:
                for whole, tile in zip(tables, tiles, strict=True):
                    whole[rows[span]] = tile

    def _in_triton(self, table: Tensor, rows: Tensor, values: Tensor, *settings: Any) -> None:
        from nearkin.kernels.fused import rows as kernels

        getattr(kernels, self._kernel)(table, rows, values.contiguous(), *settings)

    def _in_c(self, table: Tensor, rows: Tensor | None, values: Tensor, *settings: Any) -> None:
        getattr(native_rows, self._kernel)(table, rows, values.contiguous(), *settings)

    def _new_state(self, table: Tensor, group: dict[str, Any]) -> State:
        raise NotImplementedError

    def _update(self, rows: Tensor, gradient: Tensor, state: State, group: dict[str, Any]) -> None:
        raise NotImplementedError


class RowSGD(RowOptimizer):
    """`torch.optim.SGD` for the rows that have a gradient, dense or sparse."""

    _kernel = "sgd_rows"

    def __init__(
        self, params: Parameters, lr: float = 0.1, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        require(0 <= momentum < 1, f"momentum must be in [0, 1); got {momentum}.")
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    def _new_state(self, table: Tensor, group: dict[str, Any]) -> State:
        return {"momentum_buffer": _zeros_like(table)} if group["momentum"] else {}

    def _update(self, rows: Tensor, gradient: Tensor, state: State, group: dict[str, Any]) -> None:
        sgd(
            [rows],
            [gradient],
            [state.get("momentum_buffer")],
            fused=rows.is_contiguous(),
            lr=group["lr"],
            momentum=group["momentum"],
            weight_decay=group["weight_decay"],
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )


class RowAdamW(RowOptimizer):
    """`torch.optim.AdamW` for the rows that have a gradient. Each row counts its own steps."""

    _kernel = "adamw_rows"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        require(all(0 <= beta < 1 for beta in betas), f"betas must be in [0, 1); got {betas}.")
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def _new_state(self, table: Tensor, group: dict[str, Any]) -> State:
        return {
            "exp_avg": _zeros_like(table),
            "exp_avg_sq": _zeros_like(table),
            # Not "step": PyTorch would leave that on the CPU when it loads a state dict.
            "row_steps": table.new_zeros(table.shape[:1]),
        }

    def _update(self, rows: Tensor, gradient: Tensor, state: State, group: dict[str, Any]) -> None:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        steps = state["row_steps"].add_(1).view(-1, *[1] * (rows.ndim - 1))
        steps = steps.to(widest_float(rows.device))  # as 1 − βⁿ cancels
        correction1, correction2 = ((1 - beta**steps).to(rows.dtype) for beta in (beta1, beta2))
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        square = state["exp_avg_sq"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        divisor = (square / correction2).sqrt_().add_(group["eps"]).mul_(correction1)
        rows.mul_(1 - lr * group["weight_decay"]).addcdiv_(mean, divisor, value=-lr)


def _zeros_like(table: Tensor) -> Tensor:
    return allocate(table.shape, table.dtype, table.device).zero_()
