"""Cutting tables into tiles, and moving rows between tables and tiles."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

_CPU_TILE_VALUES = 1 << 19  # 2 MB of float32, so that a few tiles stay in the cache together
_GPU_TILE_VALUES = 1 << 26  # large enough to hide kernel launches
_HUGE_PAGE_BYTES = 1 << 22


def tile_rows(width: int, device: torch.device) -> int:
    """How many rows of this width make one tile."""
    values = _CPU_TILE_VALUES if device.type == "cpu" else _GPU_TILE_VALUES
    return max(64, values // max(1, width))


def spans(total: int, length: int) -> Iterator[slice]:
    """Consecutive slices of at most `length` that cover `range(total)`."""
    for start in range(0, total, length):
        yield slice(start, min(start + length, total))


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor that is cheap to touch for the first time.

    NumPy asks Linux for huge pages and PyTorch does not. Faulting a gradient in by 4 KB pages
    costs about as much as computing it.
    """
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    storage = torch.from_numpy(np.empty(size, np.uint8)).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)


def read_rows(table: Tensor, rows: Tensor | None, span: slice) -> Tensor:
    """A tile of `table[rows]`: a copy, or a view when `rows` is None and means every row."""
    return table[span] if rows is None else table.index_select(0, rows[span])


def write_rows(table: Tensor, rows: Tensor, tile: Tensor) -> None:
    """`table[rows] = tile`."""
    if table.device.type == "cpu" and table.dtype == torch.float32:
        table.detach().numpy()[rows.numpy()] = tile.numpy()  # NumPy copies whole rows at a time
        torch.autograd.graph.increment_version(table)
    else:
        table.index_copy_(0, rows, tile)


def inverse_norms(rows: Tensor) -> Tensor:
    """1 / length along the last axis, which is kept. A zero row gives 0, and no gradient."""
    norms: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return (norms > 1e-12) / norms.clamp_min(1e-12)


def unit_rows(rows: Tensor) -> Tensor:
    """Rows scaled to length 1. Zero rows stay zero."""
    return rows * inverse_norms(rows)
