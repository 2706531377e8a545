"""The negatives' part of a cosine softmax, one tile of classes at a time.

Targets are left out here. There is only one per image, so the caller handles them in float32
with ordinary autograd, and any margin works without a kernel of its own.

Shapes: B images, S sampled classes, T of them in a tile, K centres per class, width d.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.kernels.copying import upload
from nearkin.kernels.memory import Recycler
from nearkin.kernels.products import row_products
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import inverse_norms, read_rows, tile_rows

# Half-precision products up to this size wait for the backward pass, which saves one in four.
KEPT_PRODUCT_BYTES = 1 << 28
# Lower exponents add nothing to a float32 sum, and lead to slow subnormal numbers.
_LOWEST_EXPONENT = -50.0


@dataclass(frozen=True)
class NegativeRule:
    """How the cosine to a class other than the target becomes a logit."""

    scale: float
    circle_margin: float | None = None
    filter_above: float | None = None

    def apply(self, scaled: Tensor) -> tuple[Tensor, Tensor | None]:
        """From scale × cosine, the logits and their slope in it (None if 1 everywhere)."""
        slope = None
        if self.filter_above is not None:
            slope = scaled <= self.filter_above * self.scale
            scaled = scaled * slope
        if self.circle_margin is not None:
            weight = (scaled / self.scale + self.circle_margin).clamp_min_(0)
            scaled = weight * (scaled - self.circle_margin * self.scale)
            slope = weight if slope is None else weight * slope
        return scaled, slope


class NegativeSummary(NamedTuple):
    """What a loss needs to know about each image's negatives; all (B,)."""

    log_sum_exp: Tensor
    logit_sum: Tensor
    rivals: Tensor  # how many are at least as near as the target


class Workspace:
    """The two large buffers of a step, kept for the next."""

    def __init__(self) -> None:
        self.products, self.gradient = Recycler(), Recycler()


class _Tile(NamedTuple):
    span: slice
    centers: Tensor  # (T·K, d) float32
    operand: Tensor  # the same, in the products' precision
    inverse_norms: Tensor  # (T·K, 1)
    targets: tuple[Tensor, Tensor] | None  # the (class in tile, image) cells that are not negatives


class TiledSoftmax:
    """One batch against one rank's sampled classes: a forward pass, then its backward pass.

    Args:
        rows: (S,) the sampled rows of the table in rising order, or None for every row.
        targets: (B,) where each image's class is in the sample, or −1. It is on the host.
        mask: (d,) ones for the features in use, or None for all.
        dtype: the precision of the matrix products.
        log_counts: (S,) how many classes each sampled one stands for in `log_sum_exp`, as a
            logarithm; or None for one each.
    """

    def __init__(
        self,
        rows: Tensor | None,
        targets: Tensor,
        rule: NegativeRule,
        mask: Tensor | None,
        dtype: torch.dtype,
        workspace: Workspace,
        log_counts: Tensor | None = None,
    ) -> None:
        self.log_counts = log_counts
        self._workspace, self.targets = workspace, targets
        self.rows, self.rule, self.mask, self.dtype = rows, rule, mask, dtype
        self._kept: Tensor | None = None  # (S·K, B)

    def forward(
        self, embeddings: Tensor, table: Tensor, target_cosines: Tensor, *, keep: bool, sums: bool
    ) -> NegativeSummary:
        """Summarise unit `embeddings` (B, d) against `table` (rows, K, d).

        `keep` says that a backward pass will follow, and `sums` that `logit_sum` is wanted.
        """
        batch, per_class = len(embeddings), table.shape[1]
        shape = (self._sample_size(table) * per_class, batch)
        if keep and self.dtype.itemsize == 2 and 2 * shape[0] * batch <= KEPT_PRODUCT_BYTES:
            self._kept = self._workspace.products(shape, self.dtype, table.device)
        operand = embeddings.to(self.dtype)
        bar = target_cosines * self.rule.scale
        # A finite floor keeps an image with no negatives here clear of inf − inf.
        peak = embeddings.new_full((batch,), -1e30)
        total, logit_sum, rivals = embeddings.new_zeros(3, batch)
        for tile in self._tiles(table, batch):
            products = row_products(tile.operand, operand, out=self._kept_products(tile, per_class))
            scaled = self._scaled_cosines(products, tile)
            if per_class > 1:
                scaled = scaled.unflatten(0, (-1, per_class)).amax(1)
            _fill_targets(scaled, tile, -1e30)
            rivals += torch.ge(scaled, bar, out=torch.empty_like(scaled)).sum(0)
            logits, _ = self.rule.apply(scaled)
            if sums:
                logit_sum += _fill_targets(logits, tile, 0.0).sum(0)
            _fill_targets(self._counted(logits, tile), tile, -torch.inf)
            new_peak = torch.maximum(peak, logits.amax(0))
            terms = _exponentiate(logits.sub_(new_peak))
            total = torch.addcmul(terms.sum(0), total, (peak - new_peak).exp_())
            peak = new_peak
        return NegativeSummary(peak + total.clamp_min(1).log(), logit_sum, rivals)

    def backward(
        self,
        embeddings: Tensor,
        table: Tensor,
        log_sum_exp: Tensor,
        log_sum_exp_gradient: Tensor,
        logit_sum_gradient: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Gradients of the embeddings (B, d) and of the sampled rows (S, K, d).

        `log_sum_exp` covers the negatives of all ranks.
        """
        batch, (_, per_class, dim) = len(embeddings), table.shape
        operand = embeddings.to(self.dtype)
        transposed = operand.T.contiguous()  # (d, B)
        embedding_gradient = torch.zeros_like(embeddings)
        shape = (self._sample_size(table), per_class, dim)
        row_gradient = self._workspace.gradient(shape, table.dtype, table.device)
        for tile in self._tiles(table, batch):
            products = self._kept_products(tile, per_class)
            if products is None:
                products = row_products(tile.operand, operand)
            scaled = self._scaled_cosines(products, tile)
            if per_class > 1:
                scaled, nearest = scaled.unflatten(0, (-1, per_class)).max(1)
            logits, slope = self.rule.apply(scaled)
            weights = _exponentiate(self._counted(logits, tile).sub_(log_sum_exp))
            weights *= log_sum_exp_gradient
            if logit_sum_gradient is not None:
                weights += logit_sum_gradient
            if slope is not None:
                weights *= slope
            _fill_targets(weights, tile, 0.0)
            if per_class > 1:
                spread = weights.new_zeros(len(weights), per_class, batch)
                weights = spread.scatter_(1, nearest[:, None], weights[:, None]).flatten(0, 1)
            weights = weights.mul_(tile.inverse_norms * self.rule.scale).to(self.dtype)

            embedding_gradient += row_products(weights.T, tile.operand.T)
            gradient = row_products(weights, transposed).float()
            # A centre's length changes no cosine, so its gradient has no part along it.
            along = torch.linalg.vecdot(gradient, tile.centers)[:, None] * tile.inverse_norms**2
            out = row_gradient[tile.span].view(-1, dim)
            torch.addcmul(gradient, tile.centers, along, value=-1, out=out)
        self._kept = None
        return embedding_gradient, row_gradient

    def _sample_size(self, table: Tensor) -> int:
        return len(table if self.rows is None else self.rows)

    def _tiles(self, table: Tensor, batch: int) -> Iterator[_Tile]:
        _, per_class, dim = table.shape
        in_order = torch.stack(self.targets.sort())
        host_positions = in_order[0].numpy()
        positions, images = upload(in_order, table.device)
        length = tile_rows(per_class * max(batch, dim // 2), table.device)
        for span in spans(self._sample_size(table), length):
            centers = read_rows(table, self.rows, span).view(-1, dim)
            if self.mask is not None:
                centers = centers * self.mask
            first, last = np.searchsorted(host_positions, [span.start, span.stop])
            targets = None
            if first < last:
                targets = positions[first:last] - span.start, images[first:last]
            yield _Tile(span, centers, centers.to(self.dtype), inverse_norms(centers), targets)

    def _kept_products(self, tile: _Tile, per_class: int) -> Tensor | None:
        if self._kept is None:
            return None
        return self._kept[tile.span.start * per_class : tile.span.stop * per_class]

    def _counted(self, logits: Tensor, tile: _Tile) -> Tensor:
        return logits if self.log_counts is None else logits.add_(self.log_counts[tile.span, None])

    def _scaled_cosines(self, products: Tensor, tile: _Tile) -> Tensor:
        # Scaling the products is cheaper than normalising the centres.
        return products.float().mul_(tile.inverse_norms * self.rule.scale)


def _exponentiate(exponents: Tensor) -> Tensor:
    """In place, and at most 1. `exp` would go through MKL, which is three times slower on AMD."""
    return exponents.clamp_(_LOWEST_EXPONENT, 0).mul_(math.log2(math.e)).exp2_()


def _fill_targets(values: Tensor, tile: _Tile, value: float) -> Tensor:
    if tile.targets is not None:
        values.index_put_(tile.targets, values.new_full((), value))  # a number would be uploaded
    return values
