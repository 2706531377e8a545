"""Cutting tables into tiles, and reading and scaling their rows."""

import torch
from torch import Tensor

from nearkin.kernels.allocator import let_malloc_keep_tiles

_CPU_TILE_VALUES = 1 << 19  # 2 MB of float32, so that a few tiles stay in the cache together
_GPU_TILE_VALUES = 1 << 26  # large enough to hide kernel launches


def tile_rows(width: int, device: torch.device) -> int:
    """How many rows of this width make one tile."""
    let_malloc_keep_tiles()
    values = _CPU_TILE_VALUES if device.type == "cpu" else _GPU_TILE_VALUES
    return max(64, values // max(1, width))


def read_rows(table: Tensor, rows: Tensor | None, span: slice) -> Tensor:
    """A tile of `table[rows]`: a copy, or a view when `rows` is None and means every row."""
    return table[span] if rows is None else table.index_select(0, rows[span])


def inverse_norms(rows: Tensor) -> Tensor:
    """1 / length along the last axis, which is kept. A zero row gives 0, and no gradient."""
    norms: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return (norms > 1e-12) / norms.clamp_min(1e-12)


def unit_rows(rows: Tensor) -> Tensor:
    """Rows scaled to length 1. Zero rows stay zero."""
    return rows * inverse_norms(rows)


def sums_by_label(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, …): the sum of each class's rows. Those labelled −1 are left out."""
    sums = rows.new_zeros(classes + 1, *rows.shape[1:])
    return sums.index_add_(0, labels % (classes + 1), rows)[:-1]
