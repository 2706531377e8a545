"""Scoring a linear probe on the images of a batch that have labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.columns import MISSING
from nearkin.distributed.collectives import all_sum, sum_of_losses


def probe_loss(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The global batch's cross-entropy, top-1 and top-5, from this rank's slice."""
    logits, known = logits.float(), labels != MISSING
    # A tie counts against the probe, which starts with all logits equal.
    places = (logits >= logits.gather(1, labels.clamp_min(0)[:, None])).sum(1)[known]
    count, top1, top5 = all_sum(
        torch.stack([known.sum(), (places <= 1).sum(), (places <= 5).sum()])
    )
    count = count.clamp_min(1)
    total = F.cross_entropy(logits, labels, ignore_index=MISSING, reduction="sum")
    return sum_of_losses(total) / count, top1 / count, top5 / count
