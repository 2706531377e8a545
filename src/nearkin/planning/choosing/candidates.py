"""The models to choose among, the most accurate first, and the arithmetic that each needs."""

import math
from dataclasses import dataclass

from nearkin.data.images.resizing import Size
from nearkin.planning.workload import Workload
from nearkin.settings.train import ACCURATE_BACKBONE, QUICK_BACKBONE

_BLOCKS = 12  # of the transformer
_LEAST_SHARE = 0.6  # of the usual epochs; with fewer, the next smaller model does better


@dataclass(frozen=True)
class Network:
    """A size is counted in square cells: a transformer's patches, or a CNN's last feature map.

    Attributes:
        operations: for each pixel of one image, in a forward pass.
    """

    backbone: str
    cell: int
    operations: float

    def size_for(self, cells: int, typical: Size) -> Size:
        """About so many cells in the images' own shape, and no larger than the images."""
        height, width = typical
        rows = min(round(math.sqrt(cells * height / width)), math.ceil(height / self.cell))
        rows = min(max(2, rows), cells // 2)
        columns = max(2, min(round(cells / rows), math.ceil(width / self.cell)))
        return rows * self.cell, columns * self.cell


TRANSFORMER = Network(ACCURATE_BACKBONE, cell=14, operations=2.25e5)
CONVOLUTIONAL = Network(QUICK_BACKBONE, cell=32, operations=7.2e4)


@dataclass(frozen=True)
class Candidate:
    network: Network
    size: Size
    tune: str

    def operations(self, workload: Workload, epochs: float) -> float:
        forward = self.network.operations * math.prod(self.size)
        if self.tune == "neck":
            return forward * workload.embedded_for_a_neck
        # A backward pass costs two forward passes of the blocks that it goes through.
        trained = epochs * workload.trained_per_epoch * (1 + 2 * self._learning_share)
        return forward * (workload.embedded_first + trained + workload.embedded_later)

    def fits(self, budget: float, workload: Workload, epochs: float, may_shorten: bool) -> bool:
        return self.operations(workload, epochs * (_LEAST_SHARE if may_shorten else 1)) <= budget

    @property
    def _learning_share(self) -> float:
        count = self.tune.removeprefix("last-")
        return min(1, int(count) / _BLOCKS) if count.isdigit() else 1
