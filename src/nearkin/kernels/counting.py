"""How much arithmetic a network does."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode


@torch.no_grad()
def multiply_adds(forward: Callable[[Tensor], object], inputs: Tensor) -> float:
    """For each of these inputs, in products and convolutions. It is counted, never timed."""
    with FlopCounterMode(display=False) as counter:
        forward(inputs)
    return float(counter.get_total_flops()) / 2 / len(inputs)
