"""The search of nearest.c."""

from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.kernels.native.compiling import library


class Grid(NamedTuple):
    """An int8 search rounds (point − origin) × scale."""

    origin: Tensor
    scale: float


def nearest_rows(
    points: Tensor, rows: Tensor | None, table: Tensor, bias: Tensor, grid: Grid | None = None
) -> Tensor:
    """For each of the points' `rows`, the table's first row with the highest product plus `bias`.

    With a grid the table is int8, its width is a multiple of 4, and a point off the grid gets −1.
    """
    count = len(points if rows is None else rows)
    labels = torch.empty(count, dtype=torch.int64)
    if grid is not None:  # the kernel adds 128 to each of a point's values
        bias = bias - 128 * table.sum(1, dtype=torch.int32)
    asked = points, rows, count, points.shape[1]
    searched = table.contiguous(), bias, len(table)
    run = library("nearest.c", INT8=int(grid is not None))
    run("nearest", *asked, *searched, *(grid or (None, 0.0)), bias.new_empty(count), labels)
    return labels
