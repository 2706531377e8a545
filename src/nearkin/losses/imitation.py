"""Losses that bring a model's embeddings near to a teacher's. Both are of the global batch."""

import torch
from torch import Tensor

from nearkin.data.columns import MISSING
from nearkin.distributed.collectives import Shares, sum_of_losses

_SCALE = 16.0


def imitation_loss(embeddings: Tensor, targets: Tensor, batch_size: int) -> Tensor:
    """The mean of 1 − cosine, which is half the squared distance between unit rows. Collective."""
    return sum_of_losses((embeddings - targets).square().sum()) / 2 / batch_size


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
