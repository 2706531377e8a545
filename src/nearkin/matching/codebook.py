"""What is learned from a gallery's descriptors: how to shorten them, and which cells they fill."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nearkin.kernels.neighbors import top_k
from nearkin.kernels.tiles import unit_rows
from nearkin.matching.lists import InvertedLists

CODE_WIDTH = 64

_WHITENING = 0.4  # each axis is divided by its variance to this power
_SHRINKAGE = 0.01  # of the mean variance, as a small gallery leaves some axes without any
_MOST_WHITENED = 100_000
_REGIONS_OPENED = 4
_KMEANS_STEPS = 6


class Codebook(NamedTuple):
    """Cells are grouped into regions, so finding a cell does not compare with all of them.

    Attributes:
        mean, projection: (128,) and (128, 64), which whiten a descriptor.
        regions: (regions, 64) unit centres.
        cells: the cells' unit centres, listed by region.
    """

    mean: Tensor
    projection: Tensor
    regions: Tensor
    cells: InvertedLists

    @staticmethod
    def fit(descriptors: Tensor, cells: int) -> "Codebook":
        """From a sample of descriptors in random order, which may be empty."""
        mean, projection = _whitening(descriptors[:_MOST_WHITENED].double())
        centers = _centers(unit_rows((descriptors - mean) @ projection), cells)
        regions = _centers(centers, math.isqrt(len(centers)))
        region_of_cell = top_k(centers, regions, 1)[1][:, 0]
        used, region_of_cell = region_of_cell.unique(return_inverse=True)
        lists, _ = InvertedLists.sort(centers, region_of_cell, len(used))
        return Codebook(mean, projection, regions[used], lists)

    def encode(self, descriptors: Tensor) -> Tensor:
        """Unit rows (n, 64)."""
        return unit_rows((descriptors - self.mean) @ self.projection)

    def nearest_cells(self, codes: Tensor, count: int) -> Tensor:
        """(n, count), ending in −1 if there are too few cells."""
        regions = top_k(codes, self.regions, _REGIONS_OPENED)[1]
        return self.cells.top_k(codes, regions, count)[1]


def _whitening(descriptors: Tensor) -> tuple[Tensor, Tensor]:
    count = max(1, len(descriptors))
    mean = descriptors.sum(0) / count
    centered = descriptors - mean
    variances, axes = torch.linalg.eigh(centered.T @ centered / count)
    variances = variances + _SHRINKAGE * variances.mean().clamp_min(1)
    projection = (axes * variances**-_WHITENING)[:, -CODE_WIDTH:]
    return mean.float(), projection.float().contiguous()


def _centers(rows: Tensor, count: int) -> Tensor:
    from nearkin.clustering.kmeans import KMeans  # scikit-learn is slow to import

    count = min(count, int(rows.any(1).sum()))
    if count <= 1:
        return torch.zeros(1, CODE_WIDTH)
    kmeans = KMeans(count, max_iter=_KMEANS_STEPS, device="cpu", distributed=False)
    return torch.from_numpy(kmeans.fit(rows).cluster_centers_)
