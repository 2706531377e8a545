"""What can be said of embeddings without any labels."""

from collections.abc import Callable

import torch
from torch import Tensor

from nearkin.kernels.neighbors import top_k
from nearkin.kernels.tiles import unit_rows

_NOISE_VARIANCE = 1e-8  # of unit float32 vectors; anything below is rounding


def effective_rank(vectors: Tensor) -> float:
    """About how many directions the vectors vary in (Roy and Vetterli, 2007); 0 if in none."""
    units = unit_rows(vectors.double())
    spreads = torch.linalg.svdvals(units - units.mean(0))
    spreads = spreads[spreads**2 > _NOISE_VARIANCE * len(vectors)]
    return float(torch.special.entr(spreads / spreads.sum()).sum().exp()) if len(spreads) else 0.0


def nearest_others(
    vectors: Tensor,
    count: int,
    rows: range | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Tensor:
    """(len(rows), count): the other vectors nearest by cosine to each of `rows`, or to each."""
    units, rows = unit_rows(vectors), range(len(vectors)) if rows is None else rows
    found = top_k(units[rows.start : rows.stop], units, count + 1, advance)[1]
    is_self = found == torch.arange(rows.start, rows.stop, device=found.device)[:, None]
    return found.gather(1, is_self.int().argsort(dim=1, stable=True))[:, :-1]


def shared_neighbors(first: Tensor, second: Tensor) -> float:
    """The share of one table of `nearest_others` that another has too."""
    return float((first[:, :, None] == second[:, None]).any(2).float().mean())
