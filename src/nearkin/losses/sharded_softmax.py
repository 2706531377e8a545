"""Joins every rank's tiled softmax into one, and connects it to autograd."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nearkin.distributed.collectives import all_stack, all_sum
from nearkin.distributed.ranks import world_size
from nearkin.kernels.copying import upload
from nearkin.kernels.softmax import TiledSoftmax
from nearkin.kernels.tiles import unit_rows


class ClassScores(NamedTuple):
    """The global batch against all ranks' sampled classes. Each is (B,), equal on all ranks."""

    target_cosines: Tensor
    negative_log_sum_exp: Tensor
    negative_logit_sum: Tensor
    rivals: Tensor  # negatives at least as near as the target
    class_count: Tensor  # classes in the sample


def score_classes(
    embeddings: Tensor, centers: Tensor, softmax: TiledSoftmax, targets: Tensor, *, sums: bool
) -> ClassScores:
    """Score the global batch's unit embeddings. `targets` is as for `TiledSoftmax`."""
    keep = torch.is_grad_enabled()
    return ClassScores(*_ScoreClasses.apply(embeddings, centers, softmax, targets, keep, sums))


def _as_table(centers: Tensor) -> Tensor:
    return centers if centers.ndim == 3 else centers[:, None]  # (rows, K, d)


def _target_cosines(embeddings: Tensor, centers: Tensor, mask: Tensor | None) -> Tensor:
    """(n,) from embeddings (n, d) and their classes' centres (n, K, d)."""
    units = unit_rows(centers if mask is None else centers * mask)
    return (units * embeddings[:, None]).sum(-1).max(1).values


class _ScoreClasses(torch.autograd.Function):
    """Targets and negatives share a node so that the centres get one gradient, not two to add."""

    @staticmethod
    def forward(
        ctx: Any,
        embeddings: Tensor,
        centers: Tensor,
        softmax: TiledSoftmax,
        targets: Tensor,
        keep: bool,
        sums: bool,
    ) -> tuple[Tensor, ...]:
        table = _as_table(centers)
        images = (targets >= 0).nonzero()[:, 0]  # those whose class is on this rank
        images, positions = upload(torch.stack([images, targets[images]]), table.device)
        target_centers = table[positions if softmax.rows is None else softmax.rows[positions]]
        cosines = embeddings.new_zeros(len(embeddings))
        cosines[images] = _target_cosines(embeddings[images], target_centers, softmax.mask)
        cosines = all_sum(cosines)

        summary = softmax.forward(embeddings, table, cosines, keep=keep, sums=sums)
        count = torch.full_like(cosines, len(table if softmax.rows is None else softmax.rows))
        parts = all_stack(torch.stack([*summary, count]))  # (ranks, 4, B)
        log_sum_exp = parts[:, 0].logsumexp(0)
        logit_sum, rivals, count = (parts[:, index].sum(0) for index in (1, 2, 3))

        ctx.save_for_backward(embeddings, centers, log_sum_exp, images, positions, target_centers)
        ctx.softmax, ctx.sums = softmax, sums
        ctx.mark_non_differentiable(rivals, count)
        return cosines, log_sum_exp, logit_sum, rivals, count

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, cosine_gradient: Tensor, lse_gradient: Tensor, sum_gradient: Tensor, *_: Tensor
    ) -> tuple[Tensor | None, ...]:
        embeddings, centers, log_sum_exp, images, positions, target_centers = ctx.saved_tensors
        softmax: TiledSoftmax = ctx.softmax
        with torch.autocast(embeddings.device.type, enabled=False):
            embedding_gradient, row_gradient = softmax.backward(
                embeddings.detach(),
                _as_table(centers.detach()),
                log_sum_exp,
                lse_gradient,
                sum_gradient if ctx.sums else None,
            )
            with torch.enable_grad():
                inputs = [x.detach().requires_grad_() for x in (embeddings[images], target_centers)]
                cosines = _target_cosines(inputs[0], inputs[1], softmax.mask)
            from_targets = torch.autograd.grad(cosines, inputs, cosine_gradient[images])
        embedding_gradient.index_add_(0, images, from_targets[0])
        row_gradient.index_add_(0, positions, from_targets[1])

        center_gradient = row_gradient.view(-1, *centers.shape[1:])
        if softmax.rows is not None:
            rows = softmax.rows[None].clone()  # autograd copies a gradient whose parts are shared
            # Given `check_invariants=False` instead, PyTorch 2.11 warns that the checks are off.
            with torch.sparse.check_sparse_tensor_invariants(enable=False):
                center_gradient = torch.sparse_coo_tensor(
                    rows, center_gradient, centers.shape, is_coalesced=True
                )
        # The ranks' parts add up to the true gradient, and DDP will divide it by the world size.
        return embedding_gradient * world_size(), center_gradient, None, None, None, None
