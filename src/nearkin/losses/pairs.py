"""Losses over the pairs of a global batch.

Each rank's images are its anchors, and meet the images of all ranks. The result is the mean over
every anchor that has both a positive and a negative; with none it is a zero that has a gradient.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.distributed.collectives import all_sum, sum_of_losses
from nearkin.errors import require, require_choice
from nearkin.kernels.copying import upload
from nearkin.kernels.hardware import widest_float
from nearkin.kernels.tiles import unit_rows
from nearkin.losses.batches import IGNORED_LABEL, gather_batch
from nearkin.seeds import uniform_at

_EXCLUDED = -1e30  # finite, so that a row with nothing left in it still has a finite gradient


class PairLoss(nn.Module):
    """Base of the pair losses. Shapes: n anchors on this rank, B images in the global batch."""

    def __init__(self, mining_margin: float | None = None) -> None:
        super().__init__()
        self.mining_margin = mining_margin

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The global batch's loss, from this rank's embeddings (n, d) and labels (n,)."""
        embeddings, labels, own = gather_batch(embeddings, labels)
        if len(labels) == 0:
            return embeddings.sum()
        labels = upload(labels, embeddings.device)
        places = torch.arange(len(labels), device=labels.device)
        anchors = slice(own.start, own.stop)
        counted = labels != IGNORED_LABEL
        usable = counted[anchors, None] & counted & (places[anchors, None] != places)
        same = labels[anchors, None] == labels
        positive, negative = usable & same, usable & ~same  # (n, B)
        with torch.autocast(embeddings.device.type, enabled=False):
            scores = self._similarities(embeddings, anchors)
            if self.mining_margin is not None:
                positive, negative = _mine(scores.detach(), positive, negative, self.mining_margin)
            valid = positive.any(1) & negative.any(1)
            losses = self._anchor_losses(scores, positive, negative, own)
            total = sum_of_losses(torch.where(valid, losses, 0).sum())
            return total / all_sum(valid.sum()).clamp_min(1)

    def _similarities(self, embeddings: Tensor, anchors: slice) -> Tensor:
        units = unit_rows(embeddings)
        return units[anchors] @ units.T

    def _anchor_losses(
        self, scores: Tensor, positive: Tensor, negative: Tensor, own: range
    ) -> Tensor:
        raise NotImplementedError


class NPairLoss(PairLoss):
    """log(1 + Σₙ exp(scale · (sₙ − sₚ))) for one random positive of each anchor. Sohn, 2016.

    With `mining_margin`, only pairs that come within it of the other kind's hardest are used.
    """

    draws: Tensor

    def __init__(
        self, scale: float = 30.0, *, mining_margin: float | None = None, seed: int = 0
    ) -> None:
        super().__init__(mining_margin)
        self.scale, self.seed = _positive("scale", scale), seed
        self.register_buffer("draws", torch.tensor(0))

    def _anchor_losses(
        self, scores: Tensor, positive: Tensor, negative: Tensor, own: range
    ) -> Tensor:
        self.draws = self.draws.cpu()  # on a GPU, reading it would wait for the queue
        chances = torch.from_numpy(uniform_at(own, self.seed, int(self.draws), "positives"))
        if self.training and torch.is_grad_enabled():
            self.draws += 1
        choices = (
            upload(chances.to(widest_float(scores.device)), scores.device) * positive.sum(1)
        ).long()
        chosen = positive & (positive.cumsum(1) == choices[:, None] + 1)
        margins = scores - (scores * chosen).sum(1, keepdim=True)
        return F.softplus(_log_sum_exp(self.scale * margins, negative))


class TripletLoss(PairLoss):
    """[dₚ − dₙ + margin]₊ on Euclidean distances. Hermans et al., 2017.

    Args:
        margin: None for the soft margin, softplus(dₚ − dₙ).
        mining: "hard" takes the farthest positive and the nearest negative; "soft" weights them
            all by a softmax of their distances.
        normalize: measure distances between unit vectors.
    """

    def __init__(
        self, margin: float | None = 0.3, *, mining: str = "hard", normalize: bool = False
    ) -> None:
        super().__init__()
        require_choice("mining", mining, ("hard", "soft"))
        self.margin, self.mining, self.normalize = margin, mining, normalize

    def _similarities(self, embeddings: Tensor, anchors: slice) -> Tensor:
        points = unit_rows(embeddings) if self.normalize else embeddings
        points = points - points.detach().mean(0)  # a common offset would cost precision below
        lengths = points.square().sum(1)
        squared = lengths[anchors, None] + lengths - 2 * points[anchors] @ points.T
        return -squared.clamp_min(1e-12).sqrt()

    def _anchor_losses(
        self, scores: Tensor, positive: Tensor, negative: Tensor, own: range
    ) -> Tensor:
        excess = self._hardest(-scores, positive) + self._hardest(scores, negative)
        return F.softplus(excess) if self.margin is None else F.relu(excess + self.margin)

    def _hardest(self, hardness: Tensor, mask: Tensor) -> Tensor:
        masked = hardness.masked_fill(~mask, _EXCLUDED)
        return masked.amax(1) if self.mining == "hard" else (masked.softmax(1) * hardness).sum(1)


class CircleLoss(PairLoss):
    """Weights each pair by its distance from its optimum. Sun et al., 2020."""

    def __init__(self, scale: float = 80.0, margin: float = 0.4) -> None:
        super().__init__()
        self.scale, self.margin = _positive("scale", scale), margin

    def _anchor_losses(
        self, scores: Tensor, positive: Tensor, negative: Tensor, own: range
    ) -> Tensor:
        pull = F.relu(1 + self.margin - scores.detach()) * (1 - self.margin - scores)
        push = F.relu(scores.detach() + self.margin) * (scores - self.margin)
        return F.softplus(
            _log_sum_exp(self.scale * pull, positive) + _log_sum_exp(self.scale * push, negative)
        )


class MultiSimilarityLoss(PairLoss):
    """Soft maxima of the positives' and negatives' excess over `base`. Wang et al., 2019."""

    def __init__(
        self,
        alpha: float = 2.0,
        beta: float = 50.0,
        base: float = 0.5,
        *,
        mining_margin: float | None = None,
    ) -> None:
        super().__init__(mining_margin)
        self.alpha, self.beta, self.base = _positive("alpha", alpha), _positive("beta", beta), base

    def _anchor_losses(
        self, scores: Tensor, positive: Tensor, negative: Tensor, own: range
    ) -> Tensor:
        pull = F.softplus(_log_sum_exp(self.alpha * (self.base - scores), positive))
        push = F.softplus(_log_sum_exp(self.beta * (scores - self.base), negative))
        return pull / self.alpha + push / self.beta


def _positive(name: str, value: float) -> float:
    require(0 < value < math.inf, f"{name} must be positive; got {value}.")
    return value


def _log_sum_exp(values: Tensor, mask: Tensor) -> Tensor:
    return values.masked_fill(~mask, _EXCLUDED).logsumexp(1)


def _mine(
    scores: Tensor, positive: Tensor, negative: Tensor, margin: float
) -> tuple[Tensor, Tensor]:
    farthest_positive = scores.masked_fill(~positive, torch.inf).amin(1, keepdim=True)
    nearest_negative = scores.masked_fill(~negative, -torch.inf).amax(1, keepdim=True)
    return (
        positive & (scores < nearest_negative + margin),
        negative & (scores > farthest_positive - margin),
    )
