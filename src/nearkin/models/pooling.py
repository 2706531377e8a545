"""Pooling a feature map into one vector."""

import torch
from torch import Tensor, nn


class GeM(nn.Module):
    """Generalised mean over the cells of (batch, channels, …), with a learned power.

    Power 1 is the average, and a high power nears the maximum. Radenović et al., 2018.
    """

    def __init__(self, power: float = 3.0, eps: float = 1e-6) -> None:
        super().__init__()
        self.power, self.eps = nn.Parameter(torch.full((1,), float(power))), eps

    def forward(self, cells: Tensor) -> Tensor:
        cells = cells.flatten(2).float().clamp_min(self.eps)  # powers overflow in half precision
        return cells.pow(self.power).mean(2).pow(1 / self.power)
