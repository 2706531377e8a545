"""Starting a neck from the features that it will see."""

from typing import Any

import torch
from torch import Tensor, nn

from nearkin.seeds import generator
from nearkin.settings.train import SHRINKAGE

_RIDGE = 0.01  # features are scaled so that the mean eigenvalue is about 1
_LEAST_VARIANCE = 1e-6
_HALF = 0.5  # full whitening amplifies noise


@torch.no_grad()
def fit_neck(
    neck: nn.Sequential,
    features: Tensor,
    seed: int,
    strength: float = _HALF,
    *,
    standardise: bool = False,
    deviations: Tensor | None = None,
    shrinkage: float = SHRINKAGE,
    for_new_images: bool = True,
) -> None:
    """Set the norms' statistics and the projection from a sample of features (n, width).

    The first norm gives faint features as much weight as strong ones, which suits a projection
    that will train, and harms one that will not. Unless `standardise`, the projection undoes that.

    `deviations` (m, width) are how images of one thing differ. Given those, the projection whitens
    them instead of the features, so what tells things apart stands out.
    """
    features = features.double()
    spreads = features.new_ones(features.shape[1])
    for layer in neck:
        if isinstance(layer, nn.Linear):
            scales = 1 if standardise else spreads / spreads.square().mean().sqrt()
            dim = layer.out_features
            if deviations is None:
                projection = whitening(features * scales, dim, seed, strength, for_new_images)
            else:
                scaled = deviations.to(features) * scales / spreads
                projection = within_class_whitening(features * scales, scaled, dim, seed, shrinkage)
            layer.weight.copy_(projection * scales)
            features = features @ layer.weight.to(features).T
        elif isinstance(layer, nn.BatchNorm1d):
            spreads = (features.var(dim=0, correction=0) + layer.eps).sqrt()
            features = _standardised(layer, features)


@torch.no_grad()
def regress_neck(neck: nn.Sequential, features: Tensor, targets: Tensor) -> None:
    """Make a linear neck the ridge regression from features (n, width) to unit targets (n, dim)."""
    first, projection, last = neck
    targets = targets.double() * targets.shape[1] ** 0.5  # the size that a norm's outputs have
    inputs = _standardised(first, features.double())
    gram = inputs.T @ inputs / len(inputs)
    gram.diagonal().add_(_RIDGE + inputs.shape[1] / len(inputs))
    solution = torch.linalg.solve(gram, inputs.T @ targets / len(inputs)).T  # (dim, width)
    if not solution.any():  # the features do not vary
        return
    weight = _with_unit_rows(solution)
    projection.get_parameter("weight").copy_(weight)
    _standardised(last, inputs @ weight.T)
    last.get_parameter("weight").copy_((inputs @ solution.T).std(0, correction=0))
    last.get_parameter("bias").copy_(targets.mean(0))


@torch.no_grad()
def turn_neck(
    neck: nn.Sequential, features: Tensor, targets: Tensor, deviations: Tensor, shrinkage: float
) -> None:
    """Make a linear neck whiten the deviations, and then turn the result towards the targets.

    A regression drops whatever does not predict the targets. A rotation keeps every distance.
    """
    first, projection, last = neck
    inputs = _standardised(first, features.double())
    factor = _factor_of(deviations.double() / _spreads_of(first), shrinkage)
    whitened = torch.linalg.solve_triangular(factor.T, inputs, upper=True, left=False)
    left, _, right = torch.linalg.svd(targets.double().T @ whitened, full_matrices=False)
    weight = torch.linalg.solve_triangular(factor, left @ right, upper=False, left=False)
    weight = _with_unit_rows(weight)  # (dim, width)
    projection.get_parameter("weight").copy_(weight)
    _standardised(last, inputs @ weight.T)
    spreads = _spreads_of(last)
    last.get_parameter("weight").copy_(spreads / spreads.square().mean().sqrt())
    last.get_parameter("bias").zero_()


def _spreads_of(norm: Any) -> Tensor:
    spreads: Tensor = (norm.running_var.cpu() + norm.eps).sqrt()
    return spreads


def _standardised(norm: Any, features: Tensor) -> Tensor:
    """It also gives the norm the statistics of these features."""
    variance, mean = torch.var_mean(features, dim=0, correction=0)
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    standardised: Tensor = (features - mean) / (variance + norm.eps).sqrt()
    return standardised


@torch.no_grad()
def reset_norms(neck: nn.Sequential) -> None:
    """Undo the scales and shifts that its norms have learned, which `fit_neck` takes to be none."""
    for layer in neck:
        if isinstance(layer, nn.BatchNorm1d):
            layer.weight.fill_(1)
            layer.bias.zero_()


def whitening(
    centered: Tensor, dim: int, seed: int, strength: float = _HALF, for_new_images: bool = True
) -> Tensor:
    """(dim, width): keeps about the `dim` strongest directions and evens out their variances.

    Eigenvectors jump under rounding when eigenvalues are close or zero. So they are used only to
    build smooth functions of the covariance, and a seeded rotation gives the output's axes.
    """
    variances, axes = torch.linalg.eigh(centered.T @ centered / len(centered))
    # Fewer rows than features leave directions unseen, which new images will still vary in.
    unseen_share = 1 - len(centered) / len(variances) if for_new_images else 0
    variances = variances.clamp_min(0) + max(_RIDGE, unseen_share)
    weakest_kept = variances[-min(dim, len(variances))]
    gate = (variances / (variances + weakest_kept)) ** 4
    mixing = torch.from_numpy(generator(seed, "neck").standard_normal((dim, len(variances))))
    left, _, right = torch.linalg.svd(mixing.to(axes) @ axes * gate, full_matrices=False)
    return _with_unit_rows(left @ right * variances ** (-strength / 2) @ axes.T)


def within_class_whitening(
    centered: Tensor, deviations: Tensor, dim: int, seed: int, shrinkage: float = SHRINKAGE
) -> Tensor:
    """(dim, width): whitens the deviations, then keeps about the `dim` strongest directions."""
    factor = _factor_of(deviations, shrinkage)
    whitened = torch.linalg.solve_triangular(factor.T, centered, upper=True, left=False)
    whitened /= whitened.square().mean().sqrt() + _LEAST_VARIANCE
    kept = whitening(whitened, dim, seed, strength=0)
    return _with_unit_rows(torch.linalg.solve_triangular(factor, kept, upper=False, left=False))


def _factor_of(deviations: Tensor, shrinkage: float) -> Tensor:
    """Their covariance is `factor @ factor.T`.

    `shrinkage` times the mean variance is added to its diagonal, so that a direction in which the
    sample happens not to vary is not amplified without bound.
    """
    covariance = deviations.T @ deviations / len(deviations)
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + _LEAST_VARIANCE)
    factor: Tensor = torch.linalg.cholesky(covariance)
    return factor


def _with_unit_rows(projection: Tensor) -> Tensor:
    """Scaled as a whole, so that the rows have unit length on average."""
    return projection / projection.square().sum(1).mean().sqrt()
