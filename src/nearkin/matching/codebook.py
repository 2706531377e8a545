"""What is learned from a gallery's descriptors: how to shorten them, and which cells they fill."""

import math
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.clustering.inverted import assign, fit_centers, probe, unit
from nearkin.matching.features import Places
from nearkin.matching.filters import Floats
from nearkin.matching.lists import InvertedLists

CODE_WIDTH = 64

_WHITENING = 0.4  # each axis is divided by its variance to this power
_SHRINKAGE = 0.01  # of the mean variance, as a small gallery leaves some axes without any
_MOST_WHITENED = 100_000
_REGIONS_OPENED = 4
_KMEANS_STEPS = 6
_CENTER_COSINE = 0.65  # of a typical code with its cell's centre


class Codebook(NamedTuple):
    """Cells are grouped into regions, so finding a cell does not compare with all of them.

    Attributes:
        mean, projection: (128,) and (128, 64), which whiten a descriptor.
        regions: (regions, 64) unit centres.
        cells: the cells' unit centres, listed by region.
    """

    mean: Floats
    projection: Floats
    regions: Floats
    cells: InvertedLists

    @staticmethod
    def fit(descriptors: NDArray[np.uint8], cells: int) -> "Codebook":
        """From a sample of descriptors in random order, which may be empty."""
        mean, projection = _whitening(descriptors[:_MOST_WHITENED].astype(np.float64))
        codes = unit((descriptors - mean) @ projection)
        regions = _centers(codes, math.isqrt(cells))
        members, _ = InvertedLists.sort(codes, assign(codes, regions), len(regions))
        centers = [
            _centers(rows, round(cells * len(rows) / max(1, len(codes))))
            for rows in map(members.rows_of, range(len(regions)))
        ]
        starts = np.cumsum([0, *map(len, centers)])
        return Codebook(mean, projection, regions, InvertedLists(np.concatenate(centers), starts))

    def encode(self, descriptors: NDArray[np.uint8]) -> Floats:
        """Unit rows (n, 64)."""
        return unit((descriptors - self.mean) @ self.projection)

    def nearest_cells(self, codes: Floats, count: int) -> Places:
        """(n, count), ending in −1 if there are too few cells."""
        regions = probe(codes, self.regions, _REGIONS_OPENED)
        return self.cells.top_k(codes, regions, count)

    def sign(self, codes: Floats, cells: Places) -> NDArray[np.uint64]:
        """One bit an axis, for the side of its cell's mean that a code lies on.

        Near codes of one cell differ in few bits (Jégou, Douze and Schmid's Hamming embedding).
        """
        is_above = codes > _CENTER_COSINE * self.cells.table.take(cells, axis=0)
        return np.packbits(is_above.ravel()).view(np.uint64)


def _whitening(descriptors: NDArray[np.float64]) -> tuple[Floats, Floats]:
    count = max(1, len(descriptors))
    mean = descriptors.sum(0) / count
    centered = descriptors - mean
    variances, axes = np.linalg.eigh(centered.T @ centered / count)
    variances = variances + _SHRINKAGE * max(1, variances.mean())
    projection = (axes * variances**-_WHITENING)[:, -CODE_WIDTH:]
    return mean.astype(np.float32), np.ascontiguousarray(projection, np.float32)


def _centers(rows: Floats, count: int) -> Floats:
    if min(count, len(rows)) <= 1:
        return unit(rows.sum(0, keepdims=True))
    return fit_centers(repeat(rows), count, _KMEANS_STEPS)
