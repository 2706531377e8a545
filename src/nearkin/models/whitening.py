"""Starting a neck from the features that it will see."""

import torch
from torch import Tensor, nn

from nearkin.seeds import generator

_RIDGE = 0.01  # features are scaled so that the mean eigenvalue is about 1
_HALF = 0.5  # full whitening amplifies noise


@torch.no_grad()
def fit_neck(
    neck: nn.Sequential,
    features: Tensor,
    seed: int,
    strength: float = _HALF,
    *,
    standardise: bool = False,
) -> None:
    """Set the norms' statistics and the projection from a sample of features (n, width).

    The first norm gives faint features as much weight as strong ones, which suits a projection
    that will train, and harms one that will not. Unless `standardise`, the projection undoes that.
    """
    features = features.double()
    spreads = features.new_ones(features.shape[1])
    for layer in neck:
        if isinstance(layer, nn.Linear):
            scales = 1 if standardise else spreads / spreads.square().mean().sqrt()
            layer.weight.copy_(
                whitening(features * scales, layer.out_features, seed, strength) * scales
            )
            features = features @ layer.weight.to(features).T
        elif isinstance(layer, nn.BatchNorm1d):
            variance, mean = torch.var_mean(features, dim=0, correction=0)
            layer.get_buffer("running_mean").copy_(mean)
            layer.get_buffer("running_var").copy_(variance)
            spreads = (variance + layer.eps).sqrt()
            features = (features - mean) / spreads


def whitening(centered: Tensor, dim: int, seed: int, strength: float = _HALF) -> Tensor:
    """(dim, width): keeps about the `dim` strongest directions and evens out their variances.

    Eigenvectors jump under rounding when eigenvalues are close or zero. So they are used only to
    build smooth functions of the covariance, and a seeded rotation gives the output's axes.
    """
    variances, axes = torch.linalg.eigh(centered.T @ centered / len(centered))
    variances = variances.clamp_min(0) + _RIDGE
    weakest_kept = variances[-min(dim, len(variances))]
    gate = (axes * (variances / (variances + weakest_kept)) ** 4) @ axes.T
    mixing = torch.from_numpy(generator(seed, "neck").standard_normal((dim, len(variances))))
    left, _, right = torch.linalg.svd(mixing.to(gate) @ gate, full_matrices=False)
    projection: Tensor = left @ right @ (axes * variances ** (-strength / 2)) @ axes.T
    return projection / projection.square().sum(1).mean().sqrt()
