"""Margins: how the cosine between an image and its own class becomes a logit."""

import math

import torch
from torch import Tensor, nn

from nearkin.errors import require
from nearkin.kernels.softmax import NegativeRule

_COSINE_LIMIT = 1 - 1e-6  # the angle's derivative is infinite at ±1


class Margin(nn.Module):
    """Base of the margins. A new one only needs `forward`, written with ordinary autograd."""

    def __init__(self, scale: float, margin: float) -> None:
        super().__init__()
        require(0 < scale < math.inf, f"scale must be positive; got {scale}.")
        require(0 <= margin < math.pi / 2, f"margin must be from 0 to below π/2; got {margin}.")
        self.scale, self.margin = scale, margin

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        """Target logits from the global batch's target cosines and embedding lengths; all (B,)."""
        raise NotImplementedError

    def _negative_rule(self) -> NegativeRule:
        return NegativeRule(self.scale)

    def extra_repr(self) -> str:
        return f"scale={self.scale}, margin={self.margin}"


class CosFace(Margin):
    """scale · (cos θ − margin). Wang et al., 2018."""

    def __init__(self, scale: float = 64.0, margin: float = 0.4) -> None:
        super().__init__(scale, margin)

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        return self.scale * (cosines - self.margin)


class NormSoftmax(CosFace):
    """scale · cos θ: normalised softmax, with no margin."""

    def __init__(self, scale: float = 20.0) -> None:
        super().__init__(scale, 0.0)


class ArcFace(Margin):
    """scale · cos(θ + margin), with its true derivative. Deng et al., 2019."""

    def __init__(self, scale: float = 64.0, margin: float = 0.5) -> None:
        super().__init__(scale, margin)

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        # Past θ + margin = π the cosine rises again, and would reward moving further away.
        rises = cosines <= math.cos(math.pi - self.margin)
        straight = cosines - self.margin * math.sin(self.margin)
        return self.scale * torch.where(rises, straight, (_angles(cosines) + self.margin).cos())


class CircleSoftmax(Margin):
    """Weights each cosine by its distance from its optimum. Sun et al., 2020."""

    def __init__(self, scale: float = 64.0, margin: float = 0.35) -> None:
        super().__init__(scale, margin)

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        weight = (1 + self.margin - cosines.detach()).clamp_min(0)
        return self.scale * weight * (cosines - 1 + self.margin)

    def _negative_rule(self) -> NegativeRule:
        return NegativeRule(self.scale, circle_margin=self.margin)


class AdaFace(Margin):
    """Adapts the margin to image quality, read from the embedding's length. Kim et al., 2022.

    Give the head embeddings that are not yet normalised.
    """

    norm_mean: Tensor
    norm_std: Tensor

    def __init__(
        self,
        scale: float = 64.0,
        margin: float = 0.4,
        *,
        concentration: float = 0.333,
        momentum: float = 0.01,
    ) -> None:
        super().__init__(scale, margin)
        self.concentration, self.momentum = concentration, momentum
        self.register_buffer("norm_mean", torch.tensor(20.0))
        self.register_buffer("norm_std", torch.tensor(100.0))

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        norms = norms.clamp(0.001, 100)
        if self.training and len(norms) > 1:
            self.norm_mean.lerp_(norms.mean(), self.momentum)
            self.norm_std.lerp_(norms.std(), self.momentum)
        standardised = (norms - self.norm_mean) / (self.norm_std + 0.001)
        quality = (self.concentration * standardised).clamp(-1, 1)
        angles = (_angles(cosines) - self.margin * quality).clamp(0.001, math.pi - 0.001)
        return self.scale * (angles.cos() - self.margin * (1 + quality))


def _angles(cosines: Tensor) -> Tensor:
    return cosines.clamp(-_COSINE_LIMIT, _COSINE_LIMIT).acos()
