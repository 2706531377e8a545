"""The nearest centre of each point, in float32, bf16 or int8.

The nearest centre has the highest point · centre − |centre|² / 2, so a search is a matrix product
with a bias, and an arg-max.
"""

import copy
from functools import cache
from typing import Self

import torch
from torch import Tensor

from nearkin.kernels.dispatch import agree, samples, uses_c, uses_triton
from nearkin.kernels.hardware import CPU, FLOAT_TYPES, cpu_has, has_fast_bf16
from nearkin.kernels.native import nearest as native
from nearkin.kernels.products import row_products
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows

_NAME = "nearest rows"
_CENTERS_PER_TILE = 2048
_INT8_LIMIT = 127


class NearestCenter:
    """Centres (K, d), prepared once for many searches in float32.

    `is_large` says that those add up to enough work to compile a C kernel for.
    """

    def __init__(self, centers: Tensor, is_large: bool = False) -> None:
        self._operand, self._bias = centers, centers.square().sum(1) / -2
        self.is_large = is_large

    def among(self, rows: Tensor) -> Self:
        """The same search over only these centres. Results count within `rows`."""
        few, rows = copy.copy(self), rows.to(self._operand.device, non_blocking=True)
        few._operand, few._bias = self._operand.index_select(0, rows), self._bias[rows]
        return few

    def __call__(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """(n,), where the centres are, for float32 points (n, d) or for some `rows` of them.

        The first centre wins a tie.
        """
        if self._operand.is_cpu and self._can_run_in_c(points):
            return self._in_c(points, rows)
        points = points if rows is None else points.index_select(0, rows)
        return self._in_torch(points.to(self._operand.device, non_blocking=True))

    def _in_torch(self, points: Tensor) -> Tensor:
        points = self._prepared(points)
        return self._fused(points) if self._can_fuse() else self._tiled(points)

    def _in_c(self, points: Tensor, rows: Tensor | None) -> Tensor:
        return native.nearest_rows(points, rows, self._operand, self._bias)

    def _can_run_in_c(self, points: Tensor) -> bool:
        def check() -> bool:
            points, centers = samples(CPU, (150, 20), (70, 20))
            search = NearestCenter(centers)
            return torch.equal(search._in_c(points, None), search._tiled(points))

        is_covered = self._operand.dtype == torch.float32
        return is_covered and uses_c(_NAME, points, "fp32", check, self.is_large)

    def _prepared(self, points: Tensor) -> Tensor:
        return points

    def _can_fuse(self) -> bool:
        device, dtype, dim = self._operand.device, self._operand.dtype, self._operand.shape[1]

        def check() -> bool:
            points, centers = (x.to(dtype) for x in samples(device, (150, dim), (300, dim)))
            exact = NearestCenter(centers.float())
            labels = exact._tiled(points.float())
            exact._operand = centers
            gaps = [(points - centers[found]).float() for found in (exact._fused(points), labels)]
            return agree([gaps[0].norm(dim=1)], [gaps[1].norm(dim=1)], torch.float32)

        is_covered = dtype in FLOAT_TYPES.values()
        return is_covered and uses_triton(_NAME, device, (dim, dtype), check)

    def _fused(self, points: Tensor) -> Tensor:
        from nearkin.kernels.fused.nearest import nearest_rows

        return nearest_rows(points, self._operand, self._bias)

    def _tiled(self, points: Tensor) -> Tensor:
        count = len(self._operand)
        length = tile_rows(min(count, _CENTERS_PER_TILE), points.device)
        labels = torch.empty(len(points), dtype=torch.int64, device=points.device)
        for block in spans(len(points), length):
            tile, best = points[block], None
            for span in spans(count, _CENTERS_PER_TILE):
                scores = self._scores(tile, span)
                columns = _arg_max(scores)
                if count <= _CENTERS_PER_TILE:
                    labels[block] = columns
                    break
                peaks = scores.gather(1, columns[:, None])[:, 0]
                if best is not None:
                    columns = torch.where(peaks > best, columns + span.start, labels[block])
                    peaks = torch.maximum(peaks, best)
                labels[block], best = columns, peaks
        return labels

    def _scores(self, points: Tensor, span: slice) -> Tensor:
        return row_products(points, self._operand[span], bias=self._bias[span])


class NearestCenterBf16(NearestCenter):
    """Measures from the centres' mean, so that no digits go on what all points share."""

    def __init__(self, centers: Tensor) -> None:
        self._origin = centers.mean(0)
        rounded = (centers - self._origin).bfloat16()
        super().__init__(rounded.float())
        self._operand = rounded

    def _prepared(self, points: Tensor) -> Tensor:
        return (points - self._origin).bfloat16()

    def _scores(self, points: Tensor, span: slice) -> Tensor:
        return row_products(points, self._operand[span]).float().add_(self._bias[span])


class NearestCenterInt8(NearestCenter):
    """Rounds points and centres to one grid, which is set by the centres and a sample of points.

    A point that falls off the grid is searched in float32 instead.
    """

    def __init__(self, centers: Tensor, sample: Tensor, is_large: bool = False) -> None:
        self._exact, self._origin = NearestCenter(centers, is_large), centers.mean(0)
        centers = centers - self._origin
        typical = (sample - self._origin).abs().amax(1).quantile(0.99)
        self._scale = _INT8_LIMIT / torch.maximum(centers.abs().max(), typical).clamp_min(1e-30)
        super().__init__(centers.mul_(self._scale).round_(), is_large)
        self._operand, self._bias = self._operand.to(torch.int8), self._bias.int()

    def among(self, rows: Tensor) -> Self:
        few = super().among(rows)
        few._exact = self._exact.among(rows)
        return few

    def _in_torch(self, points: Tensor) -> Tensor:
        rounded = (points - self._origin).mul_(self._scale).round_()
        outside = (rounded.abs().amax(1) > _INT8_LIMIT).nonzero()[:, 0]
        labels = self._tiled(rounded.to(torch.int8))
        labels[outside] = self._exact(points, outside)
        return labels

    def _in_c(self, points: Tensor, rows: Tensor | None) -> Tensor:
        grid = native.Grid(self._origin, float(self._scale))
        labels = native.nearest_rows(points, rows, self._operand, self._bias, grid)
        if len(outside := (labels < 0).nonzero()[:, 0]):
            labels[outside] = self._exact(points, outside if rows is None else rows[outside])
        return labels

    def _can_run_in_c(self, points: Tensor) -> bool:
        def check() -> bool:
            points, centers = samples(CPU, (150, 20), (70, 20))
            search = NearestCenterInt8(centers, points)
            return torch.equal(search._in_c(points, None), search._in_torch(points))

        is_covered = cpu_has("avx512_vnni") and points.shape[1] % 4 == 0
        return is_covered and uses_c(_NAME, points, "int8", check, self.is_large)

    def _scores(self, points: Tensor, span: slice) -> Tensor:
        return torch._int_mm(points, self._operand[span].T).add_(self._bias[span])


def fast_precisions(device: torch.device = CPU) -> list[str]:
    """The precisions that beat float32 on this device, fastest first."""
    has_int8 = device == CPU and cpu_has("avx512_vnni", "amx_int8") and int8_is_exact()
    return ["int8"] * has_int8 + ["bf16"] * has_fast_bf16(device)


@cache
def int8_is_exact() -> bool:
    """The product is a private operator, and saturates on some CPUs. Check it at the extremes."""
    left, right = (torch.arange(2 * 33 * 67.0).view(2, 33, 67).sin().sign() * _INT8_LIMIT).int()
    try:
        return torch.equal(
            torch._int_mm(left.to(torch.int8), right.to(torch.int8).T), left @ right.T
        )
    except (AttributeError, RuntimeError):
        return False


def _arg_max(scores: Tensor) -> Tensor:
    if scores.device.type == "cpu":  # NumPy's is vectorised and PyTorch's is not
        return torch.from_numpy(scores.numpy().argmax(1))
    return scores.argmax(1)
