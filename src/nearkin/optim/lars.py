"""SGD with a rate for each tensor, which keeps very large batches stable."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nearkin.errors import require
from nearkin.optim.rows import Parameters


class LARS(torch.optim.Optimizer):
    """Scales each update to `trust` × its tensor's length (You et al., 2017).

    Biases and norms, which have one axis, are neither scaled nor decayed.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        trust: float = 0.001,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust}
        for name, value in defaults.items():
            require(value >= 0, f"{name} must not be negative; got {value}.")
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                update = self._adapted(weight, weight.grad, group["weight_decay"], group["trust"])
                velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(update)
                weight.sub_(velocity, alpha=group["lr"])
        return loss

    def _adapted(self, weight: Tensor, gradient: Tensor, decay: float, trust: float) -> Tensor:
        if weight.ndim <= 1:
            return gradient
        update = gradient.add(weight, alpha=decay)
        length, step = weight.norm(), update.norm()
        return update * torch.where((length > 0) & (step > 0), trust * length / step, 1)


class LARC(LARS):
    """The variant that DeepCluster-v2 uses, without clipping. It scales and decays every tensor."""

    def _adapted(self, weight: Tensor, gradient: Tensor, decay: float, trust: float) -> Tensor:
        length, step = weight.norm(), gradient.norm()
        scaled = gradient.add(weight, alpha=decay) * trust * length / (step + decay * length + 1e-8)
        return torch.where((length > 0) & (step > 0), scaled, gradient)
