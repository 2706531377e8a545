"""Changing a layer's weights one input at a time, while the later ones make up for the error.

This is optimal brain surgery in a fixed order, as in GPTQ (Frantar et al., 2022). It keeps the
layer's output, rather than its weights, near to what they were.

Shapes: as in `moments.py`. Each block has r output channels.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_WORTH = 0.3  # of the mean channel's
_CHUNK = 64  # inputs whose errors are passed on in one product


class Compensation(NamedTuple):
    """The order in which one layer's inputs are visited, and how each error is passed on."""

    groups: int
    order: Tensor  # (B, 1, d)
    shares: Tensor  # (B, d, d): how much of input j's error a later input k takes, at [k, j]
    costs: Tensor  # (B, 1, d): of a squared error, after the later inputs have made up for it

    @staticmethod
    def of(moments: Tensor, groups: int, mask: Tensor | None = None) -> "Compensation":
        """Strong inputs go first, as they need the most help. Those that `mask` removes lead."""
        strengths = moments.diagonal(dim1=1, dim2=2)
        if mask is not None:
            is_used = _as_blocks(mask, groups, strengths.shape[1]).any(1)
            strengths = strengths.where(is_used, torch.inf)
        order = strengths.argsort(dim=1, descending=True, stable=True)
        backwards = order.flip(1)
        reordered = torch.stack([m[o][:, o] for m, o in zip(moments, backwards, strict=True)])
        factor = torch.linalg.cholesky(reordered).flip(1, 2)  # upper: moments = factor @ factor.T
        diagonal = factor.diagonal(dim1=1, dim2=2)[:, None]
        shares = (factor / diagonal).mT.contiguous()
        return Compensation(groups, order[:, None], shares, diagonal**2)

    def output_squares(self, weight: Tensor) -> Tensor:
        """The mean square of each channel's output, for a weight or for a change in one."""
        squares: Tensor = (self._gathered(weight) @ self.shares.mT).square() * self.costs
        return squares.view(self.groups, -1, *squares.shape[1:]).sum((1, 3)).flatten()

    def importance(self, weight: Tensor, sensitivities: Tensor | None = None) -> Tensor:
        """What it would cost to zero each weight, if its channel has one of `sensitivities`."""
        costs = self._scattered(self._gathered(weight).square() * self.costs, weight)
        if sensitivities is None:
            return costs
        # A channel that a few images never woke may matter for others, so each keeps some worth.
        squares = self.output_squares(weight)
        least = _LEAST_WORTH * (sensitivities * squares).mean()
        worths = sensitivities + least / squares.clamp_min(1e-3 * squares.median() + 1e-30)
        return costs.mul_(worths.view(-1, *[1] * (weight.ndim - 1)))

    def pruned(self, weight: Tensor, mask: Tensor) -> Tensor:
        """Zero outside the mask."""
        kept = self._gathered(mask).permute(2, 0, 1).contiguous()  # (d, B, r)
        return self._sweep(weight, lambda wanted, place: wanted * kept[place])

    def snapped(self, weight: Tensor, centroids: Tensor, mask: Tensor | None) -> Tensor:
        """Each weight as one of `centroids` (1 or output channels, k), and zero outside a mask."""
        kept = None if mask is None else self._gathered(mask).permute(2, 0, 1).contiguous()
        ordered = centroids.sort(dim=1).values
        if len(ordered) > 1:  # each block of a channel uses that channel's codebook
            by_group = ordered.unflatten(0, (self.groups, -1))
            ordered = by_group.repeat_interleave(len(self.order) // self.groups, 0).flatten(0, 1)
        midpoints = (ordered[:, 1:] + ordered[:, :-1]) / 2

        def snap(wanted: Tensor, place: int) -> Tensor:
            indices = torch.searchsorted(midpoints, wanted.view(len(ordered), -1))
            chosen = ordered.gather(1, indices).view_as(wanted)
            return chosen if kept is None else chosen * kept[place]

        return self._sweep(weight, snap)

    def _sweep(self, weight: Tensor, choose: Callable[[Tensor, int], Tensor]) -> Tensor:
        """`choose` is given the best values (B, r) for the input at a place in the order."""
        original = self._gathered(weight).mT.contiguous()  # (B, d, r)
        chosen = torch.empty_like(original)
        errors = torch.zeros_like(original)
        for start in range(0, original.shape[1], _CHUNK):
            chunk = slice(start, start + _CHUNK)
            wanted = original[:, chunk].baddbmm(self.shares[:, chunk, :start], errors[:, :start])
            shares = self.shares[:, chunk, chunk].split(1, dim=1)
            recent = errors[:, chunk]  # zero for the inputs that are still to come
            for step, (row, its_shares) in enumerate(zip(wanted.split(1, 1), shares, strict=True)):
                place = start + step
                values = choose(row.baddbmm(its_shares, recent)[:, 0], place)
                chosen[:, place] = values
                recent[:, step] = original[:, place] - values
        return self._scattered(chosen.mT, weight)

    def _gathered(self, values: Tensor) -> Tensor:
        """From a weight's shape to (B, r, d), in the order."""
        blocks = _as_blocks(values, self.groups, self.order.shape[2])
        return blocks.gather(2, self.order.expand_as(blocks))

    def _scattered(self, blocks: Tensor, like: Tensor) -> Tensor:
        blocks = blocks.gather(2, self.order.argsort(2).expand_as(blocks))
        by_group: Tensor = blocks.unflatten(0, (self.groups, -1))
        return by_group.transpose(1, 2).reshape(like.shape)


def _as_blocks(values: Tensor, groups: int, width: int) -> Tensor:
    return values.reshape(groups, len(values) // groups, -1, width).transpose(1, 2).flatten(0, 1)
