"""Each point's cluster, and each cluster's sum and size."""

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.points import Points, gathered
from nearkin.distributed.collectives import Shares, all_sum
from nearkin.kernels.memory import allocate
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows


class Partition:
    """Sums are float64, so they can follow just the points that move without drifting."""

    def __init__(self, points: Points, n_clusters: int) -> None:
        self.points = points
        self.labels = torch.full((len(points.local),), -1)
        self._sums = allocate((n_clusters, points.dim), torch.float64, self.labels.device).zero_()
        self._tile_rows = tile_rows(2 * points.dim, self.labels.device)
        self._squared_norms = torch.zeros((), dtype=torch.float64)
        self._moved, self.is_assigned = 0, False
        self.sums, self.counts = self._sums, torch.zeros(n_clusters, dtype=torch.int64)

    def relabel(self, rows: Tensor, labels: Tensor) -> None:
        """Give some local rows, in rising order, new labels."""
        old = self.labels[rows]
        moves = (old != labels).nonzero()[:, 0]
        for span in spans(len(moves), self._tile_rows):
            moving = moves[span]
            tile = self.points.local.read(rows[moving]).double()
            self._sums.index_add_(0, labels[moving], tile)
            if not self.is_assigned:
                self._squared_norms += tile.flatten() @ tile.flatten()
            else:
                self._sums.index_add_(0, old[moving], tile.neg_())
        self.labels[rows] = labels
        self._moved += len(moves)

    def synchronise(self) -> int:
        """Bring `sums` and `counts` up to date on all ranks; return how many points moved."""
        self.sums = self._sums  # frees the last totals first
        self.sums = all_sum(self._sums)
        self.counts = all_sum(self.labels.bincount(minlength=len(self._sums)))
        moved, self._moved = int(all_sum(torch.tensor(self._moved))), 0
        self.is_assigned = True
        return moved

    def inertia(self, centers: Tensor) -> float:
        """The sum of squared distances from all points to their centres. Collective."""
        total = all_sum(self._squared_norms).clone()
        for span in spans(len(centers), self._tile_rows):
            tile = centers[span].double()
            total += (tile * (self.counts[span, None] * tile - 2 * self.sums[span])).sum()
        return max(0.0, float(total))

    def variance_split(self) -> tuple[float, float]:
        """Sums of squares within the clusters and between them. Collective."""
        norms = torch.linalg.vector_norm(self.sums, dim=1)
        of_means = float((norms.square() / self.counts.clamp_min(1)).sum())
        of_all = float(self.sums.sum(0).square().sum()) / len(self.points)
        return float(all_sum(self._squared_norms)) - of_means, of_means - of_all

    def means(self, centers: Tensor, overshoot: float = 0.0) -> Tensor:
        """The best centres for these labels. A cluster that has no mean keeps its old centre.

        Centres drift the same way for many steps, so moving past the mean saves some of them.
        """
        origin, means = self.points.local.origin, torch.empty_like(centers)
        for span in spans(len(centers), self._tile_rows):
            tile = self.sums[span] / self.counts[span, None]
            shift = 0 if origin is None else origin.double()
            tile = self._projected(tile + shift)
            if overshoot:  # but not from a centre that was just reseeded far away
                ahead = self._projected(tile.lerp(centers[span].double() + shift, -overshoot))
                tile = torch.where(self.counts[span, None] > 1, ahead, tile)
            if origin is not None:  # rounded as the user will get it, so that `predict` agrees
                tile = tile.to(origin.dtype) - origin
            has_mean = (self.counts[span] > 0) & tile[:, 0].isfinite()
            means[span] = torch.where(has_mean[:, None], tile.float(), centers[span])
        return means

    def reseed_empty(self, centers: Tensor) -> int:
        """Give each empty cluster one of the worst-fitted points; return how many got one."""
        empty = (self.counts == 0).nonzero()[:, 0]
        if len(empty) == 0:
            return 0
        misfits = self.misfits(centers)
        rows = _highest_distinct(misfits, len(empty)).sort().values
        own = Shares(len(rows)).own
        chosen = _highest_distinct(gathered(misfits[rows]), len(empty))
        is_own = (chosen >= own.start) & (chosen < own.stop)
        places, order = (chosen[is_own] - own.start).sort()
        self.relabel(rows[places], empty[: len(chosen)][is_own][order])
        self.synchronise()
        return len(chosen)

    def misfits(self, centers: Tensor) -> Tensor:
        """Each local point's distance to its centre; 0 where that is only rounding."""
        local, misfits = self.points.local, torch.empty(len(self.labels))
        for span in local.tiles():
            tile = local.read(span)
            distances = (tile - centers.index_select(0, self.labels[span])).norm(dim=1)
            misfits[span] = distances * (distances > 1e-5 * tile.norm(dim=1))
        return misfits

    def _projected(self, centers: Tensor) -> Tensor:
        norms: Tensor = centers.norm(dim=1, keepdim=True)
        return centers / norms if self.points.spherical else centers


def _highest_distinct(values: Tensor, count: int) -> Tensor:
    """Where the highest positive values are. Equal ones count once: they are likely copies."""
    distinct, places = np.unique(values.numpy(), return_index=True)
    return torch.from_numpy(places[distinct > 0][::-1][:count].copy())
