"""How well a linear classifier can tell classes apart from their embeddings."""

import numpy as np
import torch
from torch import Tensor

from nearkin.data.columns import MISSING, Category
from nearkin.kernels.neighbors import top_k
from nearkin.seeds import generator

_RIDGE = 0.1  # as a share of the mean eigenvalue


def linear_probe(vectors: Tensor, labels: Category) -> dict[str, float]:
    """Top-1 and top-5 on half of each class, of a ridge classifier fitted to the other half."""
    halves = np.where(
        labels.codes == MISSING, MISSING, labels.shuffled_places(generator("probe")) % 2
    )
    fitted, scored = (torch.from_numpy(np.flatnonzero(halves == half)) for half in (0, 1))
    codes, inputs = torch.tensor(labels.codes).long(), vectors[fitted].double()
    moments = inputs.T @ inputs
    moments.diagonal().add_(_RIDGE * moments.diagonal().mean() + 1e-12)
    sums = inputs.new_zeros(len(labels.names), len(moments)).index_add_(0, codes[fitted], inputs)
    weights = torch.linalg.solve(moments, sums.T).T.float().contiguous()
    hits = top_k(vectors[scored], weights, 5)[1] == codes[scored, None]
    return {f"top{k}": float(hits[:, :k].any(1).float().mean()) for k in (1, 5)}
