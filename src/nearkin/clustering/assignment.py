"""Assigning every point to its nearest centre, in the fastest precision that the data allows."""

from collections.abc import Callable

import torch
from torch import Tensor

from nearkin.clustering.partition import Partition
from nearkin.clustering.points import Points
from nearkin.distributed.messages import from_leader
from nearkin.kernels.nearest import (
    NearestCenter,
    NearestCenterBf16,
    NearestCenterInt8,
    fast_precisions,
    int8_is_exact,
)
from nearkin.progress import log

PRECISIONS = ("auto", "fp32", "bf16", "int8")

Advance = Callable[[int], None]

_ROUNDING_BUDGET = 1e-3  # the share that rounding may add to the sample's squared distances
_FEWEST_CENTERS_TO_ROUND = 512  # against fewer, rounding a point costs more than it saves
_FEWEST_POINTS_TO_ROUND = 20_000  # or the check itself would be much of the work


class Probe:
    """A global sample of points, to measure what a shortcut would lose."""

    def __init__(self, points: Points, rows: Tensor) -> None:
        self.rows, self.points = rows, points.gather(rows)

    @staticmethod
    def size_for(points: Points) -> int:
        """Searching it in full should cost under a hundredth of searching all points."""
        return min(2048, max(512, len(points) // 128))

    def costs(self, centers: Tensor, labels: Tensor) -> Tensor:
        """Each sampled point's squared distance to a centre."""
        return (self.points - centers[labels.cpu()]).square_().sum(1)


class FullAssignment:
    """Lloyd's step: every point meets every centre.

    `precision` is what the last step used. A precision that fails its check is not tried again.
    """

    overshoot = 0.0  # how far centres move past their means, as a share of the way there
    default_tol = 5e-4

    def __init__(self, points: Points, probe: Probe, precision: str) -> None:
        self._points, self._probe, self._is_auto = points, probe, precision == "auto"
        self._precisions = (
            from_leader(fast_precisions(points.device)) if self._is_auto else [precision]
        )
        self.precision = "fp32"

    def __call__(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        self._assign_all(self._search(centers, len(centers)), partition, advance)

    def finish(self, centers: Tensor, partition: Partition, advance: Advance) -> None:
        """Make the labels those that `predict` gives, if rounding may have moved some."""
        if self.precision != "fp32":
            self._assign_all(self._exact(centers), partition, advance)

    def _exact(self, centers: Tensor) -> NearestCenter:
        points = self._points
        return NearestCenter(centers.to(points.device), points.is_large_for(len(centers)))

    def _assign_all(self, search: NearestCenter, partition: Partition, advance: Advance) -> None:
        local = self._points.local
        for window in self._points.windows():
            labels = []
            for span in local.tiles(window):
                labels.append(search(local.read(span)))
                advance(span.stop - span.start)
            partition.relabel(torch.arange(window.start, window.stop), torch.cat(labels).cpu())

    def _search(self, centers: Tensor, compared: float) -> NearestCenter:
        """The search for a step in which each point meets about `compared` centres."""
        placed = centers.to(self._points.device)
        exact, self.precision = self._exact(placed), "fp32"
        pays = compared >= _FEWEST_CENTERS_TO_ROUND and len(self._points) >= _FEWEST_POINTS_TO_ROUND
        if self._precisions in ([], ["fp32"]) or (self._is_auto and not pays):
            return exact
        probe = self._probe
        allowed = (1 + _ROUNDING_BUDGET) * probe.costs(centers, exact(probe.points)).sum()
        for name in list(self._precisions):
            if name == "bf16" or (placed.is_cpu and int8_is_exact()):
                rounded = (
                    NearestCenterBf16(placed)
                    if name == "bf16"
                    else NearestCenterInt8(centers, probe.points, exact.is_large)
                )
                if probe.costs(centers, rounded(probe.points)).sum() <= allowed:
                    self.precision = name
                    return rounded
            log.info(
                f"{name} is too coarse for this data, so k-means goes on in a finer precision."
            )
            self._precisions.remove(name)
        return exact
