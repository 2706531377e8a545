"""What can be said of embeddings without any labels."""

import torch
from torch import Tensor

from nearkin.kernels.tiles import unit_rows

_NOISE_VARIANCE = 1e-8  # of unit float32 vectors; anything below is rounding


def effective_rank(vectors: Tensor) -> float:
    """About how many directions the vectors vary in (Roy and Vetterli, 2007); 0 if in none."""
    units = unit_rows(vectors.double())
    spreads = torch.linalg.svdvals(units - units.mean(0))
    spreads = spreads[spreads**2 > _NOISE_VARIANCE * len(vectors)]
    return float(torch.special.entr(spreads / spreads.sum()).sum().exp()) if len(spreads) else 0.0


def shared_neighbors(first: Tensor, second: Tensor) -> float:
    """The share of one table of `nearest_others` that another has too."""
    return float((first[:, :, None] == second[:, None]).any(2).float().mean())
