"""The classes that lie near a batch's own, which a random draw would rarely meet."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nearkin.distributed.collectives import all_max
from nearkin.seeds import derive_seed

_NO_CELL = -1
_KMEANS_STEPS = 2  # the centres move on, so finer cells would not last
_MOST_CROWDING = 5  # times the usual size; a larger cell would swell a step, so it is left out


class NearClasses(nn.Module):
    """k-means cells of the centres, made anew whenever the head has seen an image for each class.

    Attributes:
        cells: (len(rows),) the cell of each of this rank's classes. It is split like the centres.
        images: seen since the cells were made.
    """

    cells: Tensor
    images: Tensor

    def __init__(self, num_classes: int, rows: range, cell_size: int) -> None:
        super().__init__()
        self._num_classes = num_classes
        self._rows = rows
        self._cell_size = cell_size
        self.register_buffer("cells", torch.full((len(rows),), _NO_CELL, dtype=torch.int32))
        self.register_buffer("images", torch.tensor(0))
        self._sorted: tuple[object, np.ndarray, np.ndarray] | None = None

    def count_batch(self, images: int, centers: Tensor, *key: int) -> None:
        """Collective."""
        self.images = self.images.cpu() + images
        if self.images >= self._num_classes:
            self.images.zero_()
            self.cells.copy_(self._find_cells(centers.detach(), derive_seed(*key, "cells")))

    def around(self, labels: Tensor) -> Tensor:
        """This rank's classes that share a cell with any of the global batch's. Collective."""
        self.cells = self.cells.cpu()  # classes are chosen on the host
        is_own = (labels >= self._rows.start) & (labels < self._rows.stop)
        wanted = torch.full_like(labels, _NO_CELL)
        wanted[is_own] = self.cells[labels[is_own] - self._rows.start].long()
        distinct = np.unique(all_max(wanted).numpy()).astype(np.int32)
        distinct = distinct[distinct != _NO_CELL]
        members, cells = self._by_cell()
        starts, stops = (np.searchsorted(cells, distinct, side) for side in ("left", "right"))
        sizes = stops - starts
        places = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        return torch.from_numpy(members[places] + self._rows.start)

    def _find_cells(self, centers: Tensor, seed: int) -> Tensor:
        from nearkin.clustering.kmeans import KMeans  # scikit-learn is slow to import

        count = math.ceil(self._num_classes / self._cell_size)
        device = centers.device.type
        kmeans = KMeans(count, max_iter=_KMEANS_STEPS, random_state=seed, device=device)
        cells = kmeans.fit_predict(centers if centers.ndim == 2 else centers.mean(1))
        is_crowded = kmeans.cluster_sizes_[cells] > _MOST_CROWDING * self._cell_size
        return torch.from_numpy(np.where(is_crowded, _NO_CELL, cells).astype(np.int32))

    def _by_cell(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows in the order of their cells, and those cells. Loading a checkpoint renews them."""
        version = self.cells.data_ptr(), self.cells._version
        if self._sorted is None or self._sorted[0] != version:
            cells, members = self.cells.sort(stable=True)
            self._sorted = version, members.numpy(), cells.numpy()
        return self._sorted[1:]
