"""The negatives' part of a cosine softmax, in three matrix products with one pass after each.

Up to a scale of 64, exp(logit) fits float32 and bf16 as it is, so no running maximum is needed. The
softmax's weights are then those terms times one factor for each image, and both gradients are
products with the terms themselves.

Shapes: B images, S sampled classes, T of them in a tile, width d.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from nearkin.kernels.native.compiling import library
from nearkin.kernels.products import row_products
from nearkin.kernels.softmax import KEPT_PRODUCT_BYTES, NegativeSummary, TiledSoftmax
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows

_RUN = 32  # classes that a thread takes at a time
_LEAST_SUM = 1e-30  # below exp(−64), so it only stands in where an image has no negative


class NativeSoftmax(TiledSoftmax):
    """For one centre a class, every feature, the plain rule, and no sum of logits."""

    def forward(
        self, embeddings: Tensor, table: Tensor, target_cosines: Tensor, *, keep: bool, sums: bool
    ) -> NegativeSummary:
        batch, dim = embeddings.shape
        self._run = library(
            "softmax.c", WIDTH=dim, RUN=_RUN, HALF=int(self.dtype == torch.bfloat16)
        )
        self._operand = embeddings.to(self.dtype).contiguous()
        self._bars = self.targets.int(), target_cosines.contiguous()
        self._inverse_norms = table.new_empty(self._sample_size(table))
        self._gradient = self._reserve(table) if keep else None
        self._pulls = torch.zeros_like(
            embeddings
        )  # (B, d): the unit centres, weighted by the terms
        self._tile_length = tile_rows(max(batch, dim), table.device)
        self._totals = embeddings.new_zeros(-(-self._tile_length // _RUN), 2, batch)
        for span in self._spans(table):
            units, terms = self._exponentiate(table, span)
            if keep:
                self._pulls += row_products(terms.T, units.T)
        totals, rivals = self._totals.sum(0)
        return NegativeSummary(totals.clamp_min(_LEAST_SUM).log(), torch.zeros(batch), rivals)

    def backward(
        self,
        embeddings: Tensor,
        table: Tensor,
        log_sum_exp: Tensor,
        log_sum_exp_gradient: Tensor,
        logit_sum_gradient: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        factors = (self.rule.scale * log_sum_exp_gradient * (-log_sum_exp).exp())[:, None]
        weighted = (embeddings * factors).T.contiguous().to(self.dtype)  # (d, B)
        gradient = self._new_gradient(table) if self._gradient is None else self._gradient
        for span in self._spans(table):
            terms = self._kept_terms(span)
            if terms is None:
                _, terms = self._exponentiate(table, span)
            of_units = row_products(terms, weighted)
            sample = self._sample(table, span)
            self._run("project", of_units, *sample, self._inverse_norms[span], gradient[span])
        self._gradient = self._kept = None  # a second backward pass computes the terms again
        return self._pulls * factors, gradient

    def _exponentiate(self, table: Tensor, span: slice) -> tuple[Tensor, Tensor]:
        """A tile's unit centres (T, d) and terms (T, B)."""
        count = span.stop - span.start
        units = self._operand.new_empty((count, table.shape[2]))
        self._run("gather", *self._sample(table, span), units, self._inverse_norms[span])
        cosines = row_products(units, self._operand)
        kept = self._kept_terms(span)
        terms = cosines if kept is None else kept
        tile = cosines, span.start, count, len(self._operand)
        rule = float(self.rule.scale), self.log_counts
        self._run("exponentiate", *tile, *self._bars, *rule, terms, self._totals)
        return units, terms

    def _reserve(self, table: Tensor) -> Tensor:
        """The gradient's buffer. Where they fit, a tile's terms wait in its own rows of that."""
        gradient = self._new_gradient(table)
        shape = len(gradient), len(self._operand)
        rows = gradient.flatten(1).view(self.dtype)
        if shape[1] <= rows.shape[1]:
            self._kept = rows
        elif shape[0] * shape[1] * self.dtype.itemsize <= KEPT_PRODUCT_BYTES:
            self._kept = self._workspace.products(shape, self.dtype, table.device)
        return gradient

    def _new_gradient(self, table: Tensor) -> Tensor:
        shape = (self._sample_size(table), *table.shape[1:])
        return self._workspace.gradient(shape, table.dtype, table.device)

    def _kept_terms(self, span: slice) -> Tensor | None:
        if self._kept is None:
            return None
        batch = len(self._operand)
        return self._kept[span].view(-1)[: (span.stop - span.start) * batch].view(-1, batch)

    def _spans(self, table: Tensor) -> Iterator[slice]:
        return spans(self._sample_size(table), self._tile_length)

    def _sample(self, table: Tensor, span: slice) -> tuple[Tensor, Tensor | None, int]:
        """A tile as the C functions take it."""
        count = span.stop - span.start
        return (table[span], None, count) if self.rows is None else (table, self.rows[span], count)
