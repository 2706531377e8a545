"""The class head: a margin softmax over a table of centres that is split by rows."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.distributed.ranks import overlap, own_rows, within
from nearkin.errors import InputError, require
from nearkin.kernels.copying import upload
from nearkin.kernels.hardware import FLOAT_TYPES, choose_precision
from nearkin.kernels.memory import allocate
from nearkin.kernels.softmax import TiledSoftmax, Workspace
from nearkin.kernels.softmax_choice import choose_softmax
from nearkin.kernels.tiles import unit_rows
from nearkin.losses.batches import IGNORED_LABEL, gather_batch
from nearkin.losses.class_sampling import (
    draw_classes,
    draw_feature_mask,
    log_counts_of,
    with_classes,
)
from nearkin.losses.margins import CosFace, Margin
from nearkin.losses.near_classes import NearClasses
from nearkin.losses.sharded_softmax import ClassScores, score_classes
from nearkin.seeds import derive_seed

START_DEVIATION = 0.01

_ROWS_PER_SEED = 4096


class MarginSoftmax(nn.Module):
    """Cross-entropy over the cosines between embeddings and class centres.

    Each rank holds the classes `rows`, passes its slice of the batch, and gets the mean loss of
    the global batch. Create it after joining the process group and keep it outside DDP.

    Args:
        num_classes: classes on all ranks together.
        dim: the embeddings' width.
        margin: `CosFace()` by default.
        sample_rate: the share of classes drawn as negatives for each batch, beside the batch's own
            classes (Partial FC). Below 1 the centres' gradient is sparse.
        near_negatives: 0, or the usual size of the k-means cells of the centres. The classes that
            share a cell with the batch's then join every sample. It needs a `sample_rate` below 1.
        weigh_negatives: with `near_negatives`, count each drawn class for all that it stands for,
            so that the sum is the full softmax's on average. Without that, the near classes get
            more of the gradient, and look-alikes are learned sooner.
        label_smoothing: the share of the target that is spread over the sampled classes.
        sub_centers: centres per class, of which the nearest counts.
        filter_above: a negative with a higher cosine counts as cosine 0 and gets no gradient.
        sampled_features: use only this many features, drawn anew for each batch (UNICOM).
        precision: of the negatives' products: "auto", "fp32", "bf16" or "fp16".
        seed: decides the first centres and every draw.

    Attributes:
        centers: (len(rows), dim), or (len(rows), sub_centers, dim).
        top1, top5: the last batch's accuracy among the sampled classes, before the margin.

    In evaluation mode every class and feature is used.
    """

    draws: Tensor

    def __init__(
        self,
        num_classes: int,
        dim: int,
        margin: Margin | None = None,
        *,
        sample_rate: float = 1.0,
        near_negatives: int = 0,
        weigh_negatives: bool = True,
        label_smoothing: float = 0.0,
        sub_centers: int = 1,
        filter_above: float | None = None,
        sampled_features: int | None = None,
        precision: str = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__()
        counts = {"num_classes": num_classes, "dim": dim, "sub_centers": sub_centers}
        for name, count in counts.items():
            require(count >= 1, f"{name} must be at least 1; got {count}.")
        require(0 < sample_rate <= 1, f"sample_rate must be in (0, 1]; got {sample_rate}.")
        require(near_negatives >= 0, f"near_negatives must not be negative; got {near_negatives}.")
        require(
            not near_negatives or sample_rate < 1,
            "near_negatives needs a sample_rate below 1. At 1 every class is a negative already.",
        )
        require(
            0 <= label_smoothing < 1, f"label_smoothing must be in [0, 1); got {label_smoothing}."
        )
        require(
            filter_above is None or 0 <= filter_above <= 1,
            f"filter_above must be a cosine from 0 to 1; got {filter_above}.",
        )
        require(
            sampled_features is None or 1 <= sampled_features <= dim,
            f"sampled_features must be from 1 to the width, {dim}; got {sampled_features}.",
        )
        require(
            margin is None or isinstance(margin, Margin),
            f"margin must be a margin such as CosFace(scale=64, margin=0.4); got {margin!r}.",
        )
        choose_precision(precision, torch.device("cpu"))  # refuses an unknown name now
        self.num_classes, self.dim = num_classes, dim
        self.margin = CosFace() if margin is None else margin
        self.sample_rate, self.label_smoothing = sample_rate, label_smoothing
        self.filter_above, self.sampled_features = filter_above, sampled_features
        self.precision, self.seed = precision, seed
        self.rows = own_rows(num_classes)
        row_shape = (dim,) if sub_centers == 1 else (sub_centers, dim)
        self.centers = nn.Parameter(_random_centers(self.rows, row_shape, seed))
        self.register_buffer("draws", torch.tensor(0))
        self.near = NearClasses(num_classes, self.rows, near_negatives) if near_negatives else None
        self.weigh_negatives = weigh_negatives
        self.top1 = self.top5 = torch.tensor(0.0)
        self._workspace = Workspace()

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The loss of embeddings (n, dim), of any length, with class ids (n,). −100 is ignored.

        Labels on the CPU spare a GPU one wait.
        """
        require(
            self.centers.dtype == torch.float32,
            "The centres must stay float32. Use precision= for faster products.",
        )
        embeddings, labels, _ = gather_batch(embeddings, labels, self.dim)
        # Classes are chosen on the host, so that no shape has to wait for a GPU's results.
        labels = labels.cpu()
        self.draws = self.draws.cpu()
        counted = (labels != IGNORED_LABEL).nonzero()[:, 0]
        embeddings = embeddings[upload(counted, embeddings.device)].float()
        labels = labels[counted]
        self._check_range(labels)
        count = max(1, len(labels))  # a batch with every label ignored gives a connected zero
        with torch.autocast(embeddings.device.type, enabled=False):
            scores = self._score(embeddings, labels)
            self.top1, self.top5 = ((scores.rivals < k).sum() / count for k in (1, 5))
            targets = self.margin(scores.target_cosines, embeddings.detach().norm(dim=1))
            losses = F.softplus(scores.negative_log_sum_exp - targets)
            if self.label_smoothing:
                mean_logits = (scores.negative_logit_sum + targets) / scores.class_count
                losses = losses + self.label_smoothing * (targets - mean_logits)
            return losses.sum() / count

    def _check_range(self, labels: Tensor) -> None:
        outside = labels[(labels < 0) | (labels >= self.num_classes)]
        if len(outside):
            raise InputError(
                f"Label {int(outside[0])} is outside 0 to {self.num_classes - 1}. "
                f"Use {IGNORED_LABEL} for an image that should be ignored."
            )

    def _score(self, embeddings: Tensor, labels: Tensor) -> ClassScores:
        device, key = embeddings.device, (self.seed, int(self.draws))
        owned = (labels >= self.rows.start) & (labels < self.rows.stop)
        rows, log_counts, mask, positions = None, None, None, labels - self.rows.start
        if self.training and self.sample_rate < 1:
            rows, log_counts = self._sample(labels, labels[owned], key)
            positions = torch.searchsorted(rows, positions)
            rows = upload(rows, device)
        if self.training and self.sampled_features is not None:
            mask = upload(draw_feature_mask(self.dim, self.sampled_features, *key), device)
            embeddings = embeddings * mask
        if self.training and torch.is_grad_enabled():
            self.draws += 1

        targets = torch.where(owned, positions, -1)
        rule = dataclasses.replace(self.margin._negative_rule(), filter_above=self.filter_above)
        dtype = FLOAT_TYPES[choose_precision(self.precision, device)]
        has_work = len(labels) and len(self.centers if rows is None else rows)
        sums = self.label_smoothing > 0
        kind = TiledSoftmax
        if has_work:
            kind = choose_softmax(self.centers, rule, dtype, is_plain=mask is None and not sums)
        softmax = kind(rows, targets, rule, mask, dtype, self._workspace, log_counts)
        return score_classes(unit_rows(embeddings), self.centers, softmax, targets, sums=sums)

    def _sample(
        self, labels: Tensor, certain: Tensor, key: tuple[int, int]
    ) -> tuple[Tensor, Tensor | None]:
        """This rank's sampled rows, on the host, and their log counts. `certain` are its labels."""
        if not len(labels):
            return labels, None
        drawn = draw_classes(self.num_classes, self.sample_rate, self.rows, *key)
        if self.near is None:
            return with_classes(drawn, certain) - self.rows.start, None
        if torch.is_grad_enabled():
            self.near.count_batch(len(labels), self.centers, *key)
        certain = torch.cat([certain, self.near.around(labels)])
        sample = with_classes(drawn, certain)
        if not self.weigh_negatives:
            return sample - self.rows.start, None
        log_counts = log_counts_of(sample, certain, self.num_classes, self.sample_rate)
        return sample - self.rows.start, upload(log_counts, self.centers.device)

    def extra_repr(self) -> str:
        return f"{self.num_classes}, {self.dim}, sample_rate={self.sample_rate}, rows={self.rows}"


def _random_centers(rows: range, row_shape: tuple[int, ...], seed: int) -> Tensor:
    """Seeded by blocks of global ids so that any division gives the same table."""
    centers = allocate((len(rows), *row_shape), torch.float32, torch.device("cpu"))
    first_seed = derive_seed(seed, "centers")
    for block in range(rows.start // _ROWS_PER_SEED, -(-rows.stop // _ROWS_PER_SEED)):
        ids = range(block * _ROWS_PER_SEED, (block + 1) * _ROWS_PER_SEED)
        source = torch.Generator().manual_seed(first_seed + block)
        values = torch.empty(len(ids), *row_shape).normal_(0, START_DEVIATION, generator=source)
        ours = overlap(ids, rows)
        centers[within(ours, rows)] = values[within(ours, ids)]
    return centers
