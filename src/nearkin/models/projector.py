"""The throwaway network that label-free losses see the features through."""

import torch
from torch import Tensor, nn

from nearkin.errors import require_choice
from nearkin.settings.values import parse_widths

_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


class Projector(nn.Sequential):
    """An MLP for (batch, width). "2048-2048-128" means width → 2048 → 2048 → 128.

    Hidden layers have a "batch" or "layer" norm and ReLU. The last is linear, without a bias.
    """

    def __init__(self, width: int, spec: str, norm: str = "batch") -> None:
        require_choice("The projector's norm", norm, _NORMS)
        *hidden, dim = map(int, parse_widths(spec).split("-"))
        layers: list[nn.Module] = []
        for wider in hidden:
            layers += [nn.Linear(width, wider), _NORMS[norm](wider), nn.ReLU()]
            width = wider
        super().__init__(*layers, nn.Linear(width, dim, bias=False))
        self.dim = dim

    @torch.no_grad()
    def fit_norms(self, features: Tensor) -> None:
        """Set batch norm's statistics from a sample, for use before any training."""
        for layer in self.eval():
            if isinstance(layer, nn.BatchNorm1d):
                layer.get_buffer("running_mean").copy_(features.mean(0))
                layer.get_buffer("running_var").copy_(features.var(0))
            features = layer(features)
