"""A detector's loss: a score that peaks at each thing's centre, and a box from the cells there."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_SPREAD = 1 / 6  # of a box's side: the deviation of the Gaussian around its centre
_LEAST_DEVIATION = 3  # pixels, or a small thing could fall between the cells
_NEAR = 0.1  # cells with a higher target learn the box
_TINY = 1e-9


class BoxLosses(NamedTuple):
    """Sums over a batch, each with the count that makes it a mean."""

    scores: Tensor
    score_mass: Tensor
    boxes: Tensor
    things: Tensor


def box_losses(
    logits: Tensor, corners: Tensor, centres: Tensor, things: Tensor, ignored: Tensor
) -> BoxLosses:
    """Quality focal loss on the scores, and generalised IoU on the boxes.

    Args:
        logits, corners: (batch, cells) and (batch, cells, 4), as the network gives them.
        centres: (cells, 2), in pixels.
        things, ignored: (batch, boxes, 4) of left, top, right and bottom, padded with zeros.
    """
    closeness = _closeness(centres, things)  # (batch, boxes, cells)
    targets, owners = closeness.max(dim=1)
    is_near = targets > _NEAR
    counts = is_near | ~_is_inside(centres, ignored)
    errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = errors * (logits.sigmoid() - targets).square()

    # Each thing's cells share a weight of one, so that small things count as large ones do.
    weights = targets * is_near
    totals = torch.zeros_like(things[..., 0]).scatter_add_(1, owners, weights)
    weights = weights / totals.gather(1, owners).clamp(min=_TINY)
    wanted = things.gather(1, owners[..., None].expand(-1, -1, 4))
    misfit = 1 - generalised_iou(corners, wanted)
    return BoxLosses((focal * counts).sum(), targets.sum(), (weights * misfit).sum(), weights.sum())


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Of matching boxes (…, 4): IoU, less the share of their hull that neither covers."""
    lower, upper = torch.minimum(first, second), torch.maximum(first, second)
    shared = _area(upper[..., :2], lower[..., 2:])
    hull = _area(lower[..., :2], upper[..., 2:]) + _TINY
    union = _area(*first.chunk(2, -1)) + _area(*second.chunk(2, -1)) - shared + _TINY
    return shared / union - (hull - union) / hull


def _area(starts: Tensor, ends: Tensor) -> Tensor:
    sides = (ends - starts).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def _closeness(centres: Tensor, things: Tensor) -> Tensor:
    """A Gaussian for each box, scaled so that its nearest cell has 1. Padding has 0."""
    starts, ends = things[:, :, None].chunk(2, -1)
    deviations = (_SPREAD * (ends - starts)).clamp(min=_LEAST_DEVIATION)
    distances = ((centres - (starts + ends) / 2) / deviations).square().sum(3) / 2
    is_real = _area(starts, ends) > 0
    return (distances.amin(2, keepdim=True) - distances).clamp(min=-20).exp() * is_real


def _is_inside(centres: Tensor, boxes: Tensor) -> Tensor:
    """(batch, cells): whether a cell lies in any of its image's boxes."""
    starts, ends = boxes[:, :, None].chunk(2, -1)
    return ((centres > starts) & (centres < ends)).all(3).any(1)
