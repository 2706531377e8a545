"""Losses that bring a model's embeddings near to a teacher's. All are of the global batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.columns import MISSING
from nearkin.distributed.collectives import Shares, all_sum, sum_of_losses

_SCALE = 16.0
_LEAST_VARIANCE = 1e-8


def imitation_loss(embeddings: Tensor, targets: Tensor, batch_size: int) -> Tensor:
    """The mean of 1 − cosine, which is half the squared distance between unit rows. Collective."""
    return sum_of_losses((embeddings - targets).square().sum()) / 2 / batch_size


def cell_loss(cells: Tensor, targets: Tensor, batch_size: int) -> Tensor:
    """The mean of 1 − cosine between feature maps (n, channels, rows, columns). Collective.

    The targets lose what the whole batch has at each place, which tells no image from another.
    Their channels are then given equal weight.
    """
    targets = targets.float()
    targets = targets - all_sum(targets.sum(0)) / batch_size
    places = batch_size * targets.shape[2:].numel()
    variances = all_sum(targets.square().sum((0, 2, 3))) / places
    targets = targets / (variances[:, None, None] + _LEAST_VARIANCE).sqrt()
    return sum_of_losses((1 - F.cosine_similarity(cells.float(), targets)).sum()) / places


def gallery_loss(embeddings: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
    """Each embedding searches the labelled targets of the batch for its label. Collective."""
    shares = Shares(len(labels))
    gallery = shares.gather(targets)
    gallery_labels = shares.gather(labels)
    is_known = gallery_labels != MISSING
    asks = labels != MISSING
    logits = _SCALE * embeddings[asks] @ gallery[is_known].T
    is_right = labels[asks, None] == gallery_labels[is_known]
    losses = logits.logsumexp(1) - logits.where(is_right, -torch.inf).logsumexp(1)
    return sum_of_losses(losses.sum()) / shares.total
