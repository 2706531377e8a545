"""From one rank's embeddings and labels to the checked global batch."""

import torch
from torch import Tensor

from nearkin.distributed.collectives import Shares, all_max
from nearkin.distributed.messages import all_objects
from nearkin.errors import InputError

IGNORED_LABEL = -100


def gather_batch(
    embeddings: Tensor, labels: Tensor, dim: int | None = None
) -> tuple[Tensor, Tensor, range]:
    """All ranks' embeddings (float32 or wider) and labels, and this rank's rows among them.

    The labels stay on their device. A malformed slice raises on every rank, so that none is left
    waiting.
    """
    fault = _find_fault(embeddings, labels, dim)
    if all_max(torch.tensor(int(fault is not None))):
        raise InputError(next(filter(None, all_objects(fault))))
    shares = Shares(len(embeddings))
    wide = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
    return shares.gather(wide), shares.gather(labels.long()), shares.own


def _find_fault(embeddings: Tensor, labels: Tensor, dim: int | None) -> str | None:
    if not (isinstance(embeddings, Tensor) and isinstance(labels, Tensor)):
        return "Embeddings and labels must be tensors."
    if embeddings.ndim != 2 or dim not in (None, embeddings.shape[1]):
        return f"Embeddings must be (batch, {dim or 'width'}); got {tuple(embeddings.shape)}."
    if labels.shape != embeddings.shape[:1]:
        return f"Expected {len(embeddings)} labels in one row; got shape {tuple(labels.shape)}."
    if labels.is_floating_point() or labels.is_complex() or labels.dtype == torch.bool:
        return f"Labels must be integer class ids; got {labels.dtype}."
    return None
