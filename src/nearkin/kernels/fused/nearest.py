"""The nearest row of a table, with the product and the arg-max fused."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nearkin.kernels.fused.launching import launch


def configuration(dtype: torch.dtype) -> dict[str, Any]:
    rows = 128 if dtype.itemsize == 2 else 64
    return {
        "POINTS": rows,
        "CENTERS": rows,
        "WIDTH": rows // 2,
        "num_warps": rows // 16,
        "num_stages": 3,
    }


def nearest_rows(points: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    """For each point (n, d), the first row of `table` with the highest product plus `bias`."""
    labels = torch.empty(len(points), dtype=torch.int64, device=points.device)
    options = configuration(table.dtype)
    if len(points):
        launch(
            nearest_kernel, (triton.cdiv(len(points), options["POINTS"]),),
            points.contiguous(), table.contiguous(), bias.contiguous(), labels,
            len(points), len(table), DIM=table.shape[1], **options,
        )  # fmt: skip
    return labels


@triton.jit
def nearest_kernel(
    points, table, bias, labels, point_count, center_count,
    DIM: tl.constexpr, POINTS: tl.constexpr, CENTERS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    has_row = rows < point_count
    best = tl.full((POINTS,), float("-inf"), tl.float32)
    best_center = tl.zeros((POINTS,), tl.int32)
    for first in range(0, center_count, CENTERS):
        centers = first + tl.arange(0, CENTERS)
        has_center = centers < center_count
        scores = tl.zeros((POINTS, CENTERS), tl.float32)
        for start in range(0, DIM, WIDTH):
            features = (start + tl.arange(0, WIDTH))[None, :]
            left = points + rows[:, None] * DIM + features
            right = table + centers.to(tl.int64)[:, None] * DIM + features
            scores = tl.dot(
                tl.load(left, has_row[:, None] & (features < DIM), other=0.0),
                tl.trans(tl.load(right, has_center[:, None] & (features < DIM), other=0.0)),
                scores,
                input_precision="ieee",
            )
        scores += tl.load(bias + centers, has_center, other=float("-inf"))[None, :]
        peak, place = tl.max(scores, 1, return_indices=True)
        best_center = tl.where(peak > best, first + place, best_center)
        best = tl.maximum(peak, best)
    tl.store(labels + rows, best_center.to(tl.int64), has_row)
