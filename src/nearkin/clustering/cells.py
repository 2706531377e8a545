"""Coarse cells, which say where to look for a point's centre."""

import math

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.points import Points
from nearkin.distributed.messages import from_leader
from nearkin.kernels.nearest import NearestCenter, NearestCenterInt8
from nearkin.kernels.neighbors import best_few
from nearkin.kernels.products import row_products
from nearkin.kernels.spans import spans

_CELLS_PER_ROOT = 2  # times √K, which balances finding a point's cell against searching it
_CENTERS_PER_CELL, _CELL_STEPS = 64, 3  # to fit the cells
_FEWEST_CELLS_TO_ROUND = 256
_SKETCH_WIDTH, _SKETCH_FROM_WIDTH = 64, 256
_MOST_SKETCHED_POINTS = 1 << 21  # 540 MB
_LEAST_SKETCHED_VARIANCE = 0.5


class Sketch:
    """The points along their strongest directions, if a few of those show where a point lies.

    Finding cells is then far cheaper. For any other data, the sketch is the points themselves.

    Attributes:
        rows: the sketch of this rank's rows, or None if it is no narrower than they are.
    """

    def __init__(self, points: Points, sample: Tensor) -> None:
        self._local, self.device = points.local, points.device
        self.is_large_for = points.is_large_for
        self.tile_rows = 2 * points.local.tile_rows
        fits = points.dim >= _SKETCH_FROM_WIDTH and len(points) <= _MOST_SKETCHED_POINTS
        self._axes = from_leader(_strongest_axes(sample)) if fits else None
        self.rows: Tensor | None = None
        if self._axes is not None:
            self.rows = torch.empty(len(self._local), len(self._axes))
            for span in spans(len(self._local), 2 * self.tile_rows):  # large enough for oneDNN
                self.rows[span] = self.of(self._local.read(span))

    def of(self, vectors: Tensor) -> Tensor:
        return vectors if self._axes is None else row_products(vectors, self._axes)

    def read(self, rows: Tensor) -> Tensor:
        """The sketch of some rising local rows. A run of them is read without a copy."""
        run = slice(int(rows[0]), int(rows[-1]) + 1)
        chosen = run if run.stop - run.start == len(rows) else rows
        return self._local.read(chosen) if self.rows is None else self.rows[chosen]


def _strongest_axes(sample: Tensor) -> Tensor | None:
    """Orthonormal rows, by two power iterations; None if they hold little of the variance."""
    centered = sample - sample.mean(0)
    axes = centered[:: max(1, len(centered) // _SKETCH_WIDTH)][:_SKETCH_WIDTH].T
    for _ in range(2):
        axes = torch.linalg.qr(centered.T @ (centered @ axes)).Q
    kept = (centered @ axes).square().sum() / centered.square().sum()
    return axes.T.contiguous() if kept >= _LEAST_SKETCHED_VARIANCE else None


class Cells:
    """About 2√K cells, fitted to the centres, which show the data's shape with little noise.

    Given some `typical` points to set a grid by, many cells are searched in int8. A point that
    rounding moves lay on a boundary, and the reach is measured with the same search.
    """

    def __init__(
        self, centers: Tensor, sketch: Sketch, random: np.random.Generator, typical: Tensor | None
    ) -> None:
        self._sketch = sketch
        count = min(len(centers), math.ceil(_CELLS_PER_ROOT * math.sqrt(len(centers))))
        size = min(len(centers), _CENTERS_PER_CELL * count)
        sample = sketch.of(centers[random.choice(len(centers), size, replace=False)])
        is_large = sketch.is_large_for(len(centers))
        self._means = from_leader(_lloyd(sample.to(sketch.device), count, is_large).cpu())
        self._find = NearestCenter(self._means.to(sketch.device), is_large)
        if typical is not None and count >= _FEWEST_CELLS_TO_ROUND:
            self._find = NearestCenterInt8(self._means, sketch.of(typical), is_large)
        self._homes: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self._means)

    def homes(self, window: slice, rows: Tensor) -> Tensor:
        """The cell of each of some local rows of a window. Each is looked for only once."""
        unknown = torch.full((window.stop - window.start,), -1)
        homes, places = self._homes.setdefault(window.start, unknown), rows - window.start
        if len(new := places[homes[places] < 0]):
            parts = (new + window.start).split(self._sketch.tile_rows)
            homes[new] = torch.cat([self._find(self._sketch.read(part)) for part in parts]).cpu()
        return homes[places]

    def reach_needed(self, centers: Tensor, points: Tensor) -> Tensor:
        """To how many cells each centre must be offered, to meet the point in its row."""
        distances = torch.cdist(self._sketch.of(centers), self._means)
        homes = self._find(self._sketch.of(points)).cpu()
        return (distances <= distances.gather(1, homes[:, None])).sum(1)

    def offers(self, centers: Tensor, reach: int) -> Tensor:
        """Each centre with its nearest cells, as cell × K + centre. Every cell has at least one."""
        count, centers, means = len(centers), self._sketch.of(centers), self._means
        bias = means.square().sum(1).to(self._sketch.device) / -2
        near = best_few(centers.to(bias.device), means, reach, bias).cpu()
        bare = (near.flatten().bincount(minlength=len(means)) == 0).nonzero()[:, 0]
        stand_ins = bare * count + NearestCenter(centers)(means[bare])
        return torch.cat([(near * count + torch.arange(count)[:, None]).flatten(), stand_ins])

    def group(self, pairs: Tensor, base: int) -> tuple[Tensor, ...]:
        """From pairs as cell × base + item, each cell's distinct items in rising order."""
        distinct = torch.from_numpy(np.sort(pairs.numpy())).unique_consecutive()
        sizes = (distinct // base).bincount(minlength=len(self))
        return torch.split(distinct % base, sizes.tolist())


def _lloyd(sample: Tensor, count: int, is_large: bool) -> Tensor:
    means = sample[:count]
    for _ in range(_CELL_STEPS):
        labels = NearestCenter(means, is_large)(sample)
        sizes = labels.bincount(minlength=len(means))[:, None]
        sums = torch.zeros_like(means).index_add_(0, labels, sample)
        means = torch.where(sizes > 0, sums / sizes, means)
    return means
