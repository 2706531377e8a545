"""The negatives' part of a cosine softmax. Logits live in registers, and are never written out.

The sampled centres are gathered once, as unit rows in the products' precision. Each backward kernel
then recomputes the logits for the rows that it owns, so neither needs atomic additions.

Shapes: B images, S sampled classes, width d.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nearkin.kernels.copying import upload
from nearkin.kernels.fused.launching import launch
from nearkin.kernels.hardware import chip_of
from nearkin.kernels.softmax import NegativeSummary, TiledSoftmax

_PROGRAMS = 528  # four for each of an H100's multiprocessors
_GATHERED_ROWS = 8
_ROOMY_CHIPS = (80, 90, 100)  # with over 160 KB of shared memory; other recent ones have 99


def configuration(
    dim: int, dtype: torch.dtype, chip: int, *, owns_classes: bool = False
) -> dict[str, Any]:
    """A program holds `OWN` whole rows of one side, and streams the other `STEP` rows at a time.

    benchmarks/kernel_limits.py checks the tiles against each chip's shared memory and registers.
    """
    padded = max(16, triton.next_power_of_2(dim))
    is_half = dtype.itemsize == 2
    if not is_half:
        own = min(32, 4096 // padded)
    elif chip < 80:
        own = min(32, 8192 // padded)
    elif chip in _ROOMY_CHIPS and not owns_classes:  # classes' gradients take more registers
        own = 64
    else:
        own = min(64, 16384 // padded)
    needs_registers = padded >= 256 or (padded == 128 and owns_classes and not is_half)
    return {
        "DIM": dim,
        "PADDED": padded,
        "OWN": own,
        "STEP": own if padded <= 128 else max(16, min(own, 32)),
        "num_warps": 8 if needs_registers and own >= 16 else 4,
        "num_stages": 2 if own >= 16 else 1,
    }


class FusedSoftmax(TiledSoftmax):
    """For one centre a class, a width up to 512, and any rule but Circle's."""

    def forward(
        self, embeddings: Tensor, table: Tensor, target_cosines: Tensor, *, keep: bool, sums: bool
    ) -> NegativeSummary:
        self._targets = upload(self.targets, table.device)
        units, _ = self._gathered = self._gather(table)
        if self.log_counts is None:
            self.log_counts = table.new_zeros(len(units))
        options, grid, run = self._plan(embeddings, len(units))
        parts = embeddings.new_empty((3, grid[1], len(embeddings)))
        launch(
            forward_kernel, grid,
            embeddings.to(self.dtype).contiguous(), units, self.log_counts, self._targets,
            target_cosines, *parts, len(embeddings), len(units), run, *self._rule(), **options,
        )  # fmt: skip
        return NegativeSummary(parts[0].logsumexp(0), parts[1].sum(0), parts[2].sum(0))

    def backward(
        self,
        embeddings: Tensor,
        table: Tensor,
        log_sum_exp: Tensor,
        log_sum_exp_gradient: Tensor,
        logit_sum_gradient: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        (units, inverse_norms), (batch, dim) = self._gathered, embeddings.shape
        options, grid, run = self._plan(embeddings, len(units))
        offsets = (
            torch.zeros_like(log_sum_exp) if logit_sum_gradient is None else logit_sum_gradient
        )
        per_image = torch.stack([log_sum_exp, log_sum_exp_gradient, offsets])
        operand = embeddings.to(self.dtype).contiguous()
        shared = operand, units, self.log_counts, self._targets, per_image
        parts = embeddings.new_empty((grid[1], batch, dim))
        launch(
            embedding_gradient_kernel, grid,
            *shared, parts, batch, len(units), run, *self._rule(), **options,
        )  # fmt: skip
        row_gradient = table.new_empty((len(units), 1, dim))
        options = configuration(dim, self.dtype, chip_of(table.device), owns_classes=True)
        launch(
            row_gradient_kernel, (triton.cdiv(len(units), options["OWN"]),),
            *shared, inverse_norms, row_gradient, batch, len(units), *self._rule(), **options,
        )  # fmt: skip
        return parts.sum(0), row_gradient

    def _gather(self, table: Tensor) -> tuple[Tensor, Tensor]:
        count, dim = self._sample_size(table), table.shape[2]
        rows = torch.arange(count, device=table.device) if self.rows is None else self.rows
        mask = table.new_ones(dim) if self.mask is None else self.mask
        units = table.new_empty((count, dim), dtype=self.dtype)
        inverse_norms = table.new_empty(count)
        launch(
            gather_kernel, (triton.cdiv(count, _GATHERED_ROWS),),
            table.contiguous(), rows, mask, units, inverse_norms, count,
            DIM=dim, PADDED=triton.next_power_of_2(dim), ROWS=_GATHERED_ROWS,
        )  # fmt: skip
        return units, inverse_norms

    def _plan(
        self, embeddings: Tensor, classes: int
    ) -> tuple[dict[str, Any], tuple[int, int], int]:
        """The options, a grid of (blocks of images, runs of classes), and a run's length."""
        options = configuration(embeddings.shape[1], self.dtype, chip_of(embeddings.device))
        blocks, step = triton.cdiv(len(embeddings), options["OWN"]), options["STEP"]
        run = step * triton.cdiv(classes, step * max(1, _PROGRAMS // blocks))
        return options, (blocks, triton.cdiv(classes, run)), run

    def _rule(self) -> tuple[float, float]:
        ceiling = self.rule.filter_above
        return float(self.rule.scale), 2.0 if ceiling is None else float(ceiling)


@triton.jit
def _load_rows(matrix, rows, count, DIM: tl.constexpr, PADDED: tl.constexpr):
    features = tl.arange(0, PADDED)[None, :]
    inside = (rows[:, None] < count) & (features < DIM)
    return tl.load(matrix + rows.to(tl.int64)[:, None] * DIM + features, inside, other=0.0)


@triton.jit
def _store_rows(matrix, rows, count, values, DIM: tl.constexpr, PADDED: tl.constexpr):
    features = tl.arange(0, PADDED)[None, :]
    inside = (rows[:, None] < count) & (features < DIM)
    places = matrix + rows.to(tl.int64)[:, None] * DIM + features
    tl.store(places, values.to(matrix.dtype.element_ty), inside)


@triton.jit
def _weights(
    cosines, images, classes, log_counts, targets, per_image, batch, count, scale, ceiling
):
    """The loss's slope in each cosine. `images` and `classes` broadcast to its shape."""
    has_image = images < batch
    log_sum_exp = tl.load(per_image + images, has_image, other=0.0)
    gradient = tl.load(per_image + batch + images, has_image, other=0.0)
    offset = tl.load(per_image + 2 * batch + images, has_image, other=0.0)
    is_negative = (classes < count) & (classes != tl.load(targets + images, has_image, other=-1))
    logits = scale * cosines + tl.load(log_counts + classes, classes < count, other=0.0)
    weights = tl.exp(tl.minimum(logits - log_sum_exp, 0.0)) * gradient + offset
    return tl.where(is_negative & (cosines <= ceiling), scale * weights, 0.0)


@triton.jit
def gather_kernel(
    table, rows, mask, units, inverse_norms, count,
    DIM: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    places, features = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)[None, :]
    sources = tl.load(rows + places, places < count, other=0)
    centers = tl.load(table + sources[:, None] * DIM + features, features < DIM, other=0.0)
    centers *= tl.load(mask + features, features < DIM, other=0.0)
    norms = tl.sqrt(tl.sum(centers * centers, 1))
    inverse = tl.where(norms > 1e-12, 1 / tl.maximum(norms, 1e-12), 0.0)
    _store_rows(units, places, count, centers * inverse[:, None], DIM, PADDED)
    tl.store(inverse_norms + places, inverse, places < count)


@triton.jit
def forward_kernel(
    embeddings, units, log_counts, targets, target_cosines, log_sum_exps, logit_sums, rival_counts,
    batch, count, run, scale, ceiling,
    DIM: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    images = tl.program_id(0) * OWN + tl.arange(0, OWN)
    own = _load_rows(embeddings, images, batch, DIM, PADDED)
    target = tl.load(targets + images, images < batch, other=-1)[:, None]
    bar = tl.load(target_cosines + images, images < batch, other=0.0)[:, None]
    peak = tl.full((OWN,), -1e30, tl.float32)  # finite, for an image with no negative in this run
    total = tl.zeros((OWN,), tl.float32)
    logit_sum = tl.zeros((OWN,), tl.float32)
    rivals = tl.zeros((OWN,), tl.float32)
    for start in range(0, run, STEP):
        classes = tl.program_id(1) * run + start + tl.arange(0, STEP)
        tile = _load_rows(units, classes, count, DIM, PADDED)
        cosines = tl.dot(own, tl.trans(tile), input_precision="ieee")
        is_negative = (classes[None, :] < count) & (classes[None, :] != target)
        rivals += tl.sum(tl.where(is_negative & (cosines >= bar), 1.0, 0.0), 1)
        logits = tl.where(cosines <= ceiling, scale * cosines, 0.0)
        logit_sum += tl.sum(tl.where(is_negative, logits, 0.0), 1)
        logits += tl.load(log_counts + classes, classes < count, other=0.0)[None, :]
        logits = tl.where(is_negative, logits, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak[:, None]), 1)
        peak = new_peak
    places = tl.program_id(1) * batch + images
    tl.store(log_sum_exps + places, peak + tl.log(tl.maximum(total, 1.0)), images < batch)
    tl.store(logit_sums + places, logit_sum, images < batch)
    tl.store(rival_counts + places, rivals, images < batch)


@triton.jit
def embedding_gradient_kernel(
    embeddings, units, log_counts, targets, per_image, parts, batch, count, run, scale, ceiling,
    DIM: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    images = tl.program_id(0) * OWN + tl.arange(0, OWN)
    own = _load_rows(embeddings, images, batch, DIM, PADDED)
    gradient = tl.zeros((OWN, PADDED), tl.float32)
    for start in range(0, run, STEP):
        classes = tl.program_id(1) * run + start + tl.arange(0, STEP)
        tile = _load_rows(units, classes, count, DIM, PADDED)
        cosines = tl.dot(own, tl.trans(tile), input_precision="ieee")
        weights = _weights(
            cosines, images[:, None], classes[None, :],
            log_counts, targets, per_image, batch, count, scale, ceiling,
        )  # fmt: skip
        gradient = tl.dot(weights.to(tile.dtype), tile, gradient, input_precision="ieee")
    part = parts + tl.program_id(1).to(tl.int64) * batch * DIM
    _store_rows(part, images, batch, gradient, DIM, PADDED)


@triton.jit
def row_gradient_kernel(
    embeddings, units, log_counts, targets, per_image, inverse_norms, row_gradient,
    batch, count, scale, ceiling,
    DIM: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    classes = tl.program_id(0) * OWN + tl.arange(0, OWN)
    own = _load_rows(units, classes, count, DIM, PADDED)
    gradient = tl.zeros((OWN, PADDED), tl.float32)
    along = tl.zeros((OWN,), tl.float32)
    for start in range(0, batch, STEP):
        images = start + tl.arange(0, STEP)
        tile = _load_rows(embeddings, images, batch, DIM, PADDED)
        cosines = tl.dot(own, tl.trans(tile), input_precision="ieee")
        weights = _weights(
            cosines, images[None, :], classes[:, None],
            log_counts, targets, per_image, batch, count, scale, ceiling,
        )  # fmt: skip
        along += tl.sum(weights * cosines, 1)
        gradient = tl.dot(weights.to(tile.dtype), tile, gradient, input_precision="ieee")
    # A centre's length changes no cosine, so its gradient has no part along it.
    gradient -= along[:, None] * own.to(tl.float32)
    gradient *= tl.load(inverse_norms + classes, classes < count, other=0.0)[:, None]
    _store_rows(row_gradient, classes, count, gradient, DIM, PADDED)
