"""The k-means estimator."""

import copy
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor

from nearkin.clustering.assignment import PRECISIONS, FullAssignment, Probe
from nearkin.clustering.partition import Partition
from nearkin.clustering.points import Points, Rows, as_matrix
from nearkin.clustering.seeding import spread_centers
from nearkin.clustering.two_level import TwoLevelAssignment
from nearkin.distributed.collectives import all_sum
from nearkin.distributed.group import choose_device
from nearkin.distributed.launch import join_if_launched
from nearkin.distributed.messages import from_leader
from nearkin.distributed.ranks import alone
from nearkin.errors import InputError, did_you_mean, require, require_choice, require_count
from nearkin.kernels.hardware import if_out_of_memory
from nearkin.kernels.nearest import NearestCenter
from nearkin.progress import log, progress
from nearkin.seeds import generator

ALGORITHMS = ("auto", "lloyd", "two-level")

_TWO_LEVEL_FROM_CLUSTERS, _TWO_LEVEL_FROM_PAIRS = 512, 2e7  # below either, Lloyd is about as quick
_SKETCH_STEPS = 5


class KMeans(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """k-means in the style of scikit-learn. Under torchrun, each rank passes its own rows.

    Args:
        spherical: cluster by cosine, with unit centres. Otherwise by Euclidean distance.
        algorithm: "lloyd" compares every point with every centre, and "two-level" with nearby
            ones only. "auto" takes the second when it is faster.
        precision: of the assignment: "auto", "fp32", "bf16" or "int8". A low precision is checked
            on a sample at every step, and dropped if it loses more than 0.1%.
        init: centres (n_clusters, width) to start from.
        max_iter: the most updates of the centres.
        tol: stop when a step gains less than this share of the variance within the clusters, or of
            that between them if it is less; at 0, when no point moves. By default 0.0005 for
            Lloyd, and 0.007 for the longer steps of "two-level".
        memory_gb: how much of the input is read out of order at a time. The input is never copied,
            so a memory map needs only this much to stay in memory.
        device: where points meet centres: "auto", "cpu", "cuda" or "mps".
        random_state: None draws a seed, the same on all ranks.
        distributed: False clusters this process's rows alone, also inside a DDP job.

    Attributes:
        labels_: (rows,) for this rank's rows.
        cluster_centers_: (n_clusters, width), float32; float64 if the input is.
        cluster_sizes_: (n_clusters,) over all ranks.
        inertia_: the sum of squared distances to the centres; from unit rows if spherical.
        n_iter_, algorithm_, precision_: the steps taken, the route, and the last step's precision.
    """

    # scikit-learn would take any argument that is not called X for metadata to route.
    __metadata_request__fit: ClassVar[dict[str, str]] = {"x": UNUSED}
    __metadata_request__predict: ClassVar[dict[str, str]] = {"x": UNUSED}

    def __init__(
        self,
        n_clusters: int,
        *,
        spherical: bool = True,
        algorithm: str = "auto",
        precision: str = "auto",
        init: ArrayLike | None = None,
        max_iter: int = 100,
        tol: float | None = None,
        memory_gb: float = 2.0,
        random_state: int | None = 0,
        device: str = "auto",
        distributed: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.spherical = spherical
        self.algorithm = algorithm
        self.precision = precision
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.memory_gb = memory_gb
        self.random_state = random_state
        self.device = device
        self.distributed = distributed

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments. An unknown one is an `InputError`."""
        known = self.get_params()
        for name in params:
            require(name in known, f"KMeans has no parameter {name}.{did_you_mean(name, known)}")
        super().set_params(**params)
        return self

    def fit(self, x: ArrayLike, y: object = None) -> Self:
        """Cluster the rows of an array, a memory map or a tensor. `y` is ignored."""
        self._check_params()
        if self.distributed:
            join_if_launched(self.device)
        with self._running() as device:
            seed = self.random_state
            if seed is None:
                seed = from_leader(secrets.randbits(63))
            random = generator(seed, "k-means")
            points = Points(x, self.spherical, self.memory_gb * 1e9, device)
            zero_rows = int(all_sum(torch.tensor(points.local.source_rows - len(points.local))))
            aside = f", apart from {zero_rows:,} zero rows" if zero_rows else ""
            require(
                self.n_clusters <= len(points),
                f"Cannot make {self.n_clusters:,} clusters of {len(points):,} points{aside}.",
            )
            self._keep(*self._solve(points, random), zero_rows)
        return self

    def fit_predict(self, x: ArrayLike, y: object = None) -> NDArray[np.int64]:
        """`fit`, then `labels_`."""
        return self.fit(x).labels_

    def predict(self, x: ArrayLike) -> NDArray[np.int64]:
        """Each row's nearest centre, by a full search in float32. It is not collective."""
        if not hasattr(self, "cluster_centers_"):
            raise InputError("Call fit before predict.")
        array, width = as_matrix(x), self.cluster_centers_.shape[1]
        require(array.shape[1] == width, f"Expected rows of width {width}; got {array.shape[1]}.")
        with self._running() as device, progress("Labelling", len(array)) as advance:
            rows = Rows(array, self.spherical, device=device)
            rows.origin = self._origin
            centers = _shifted(torch.from_numpy(self.cluster_centers_), rows.origin)
            search = NearestCenter(centers.to(device))
            labels = torch.empty(len(rows), dtype=torch.int64, device=device)
            for span in rows.tiles():
                labels[span] = search(rows.read(span))
                advance(span.stop - span.start)
        return rows.with_zero_rows(labels.cpu())

    @contextmanager
    def _running(self) -> Iterator[torch.device]:
        device = choose_device(self.device)
        with (
            nullcontext() if self.distributed else alone(),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast(device.type, enabled=False),
            if_out_of_memory("Ask for fewer clusters, or use the CPU as the device."),
        ):
            yield device

    def _check_params(self) -> None:
        require_count("n_clusters", self.n_clusters)
        require_count("max_iter", self.max_iter)
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        require_choice("precision", self.precision, PRECISIONS)
        require(self.tol is None or self.tol >= 0, f"tol must not be negative; got {self.tol}.")
        require(self.memory_gb > 0, f"memory_gb must be positive; got {self.memory_gb}.")

    def _solve(
        self, points: Points, random: np.random.Generator
    ) -> tuple[FullAssignment, Tensor, Partition]:
        assign, centers = self._start(points, random)
        partition = Partition(points, self.n_clusters)
        sketch = assign.sketch.rows if isinstance(assign, TwoLevelAssignment) else None
        if sketch is not None and self.init is None:  # the first steps need no detail
            rough = copy.copy(self).set_params(max_iter=min(self.max_iter, _SKETCH_STEPS))
            labels = rough._solve(
                Points(sketch, False, self.memory_gb * 1e9, points.device), random
            )[2].labels
            partition.relabel(torch.arange(len(labels)), labels)
            partition.synchronise()
            centers = partition.means(centers)
        return assign, self._iterate(assign, centers, partition), partition

    def _start(self, points: Points, random: np.random.Generator) -> tuple[FullAssignment, Tensor]:
        count, probe_rows = self.n_clusters, points.draw(Probe.size_for(points), random)
        points.move_origin_to(probe_rows)
        given, probe = self._given_centers(points), Probe(points, probe_rows)
        is_large = (
            count >= _TWO_LEVEL_FROM_CLUSTERS and count * len(points) >= _TWO_LEVEL_FROM_PAIRS
        )
        by_size = "two-level" if is_large else "lloyd"
        self.algorithm_ = by_size if self.algorithm == "auto" else self.algorithm
        if self.algorithm_ == "lloyd":
            centers = spread_centers(points, count, random) if given is None else given
            return FullAssignment(points, probe, self.precision), centers
        centers = points.gather(points.draw(count, random)) if given is None else given
        return TwoLevelAssignment(points, probe, self.precision, random), centers

    def _given_centers(self, points: Points) -> Tensor | None:
        if self.init is None:
            return None
        shape = (self.n_clusters, points.dim)
        require(not isinstance(self.init, str), f"init takes centres of shape {shape}, or None.")
        array = as_matrix(self.init)
        require(array.shape == shape, f"init must have shape {shape}; got {array.shape}.")
        rows = Rows(array, self.spherical)
        require(len(rows) == len(array), "init has a zero row, which gives no direction.")
        rows.origin = points.local.origin
        return from_leader(rows.read(slice(None)).clone())

    def _iterate(self, assign: FullAssignment, centers: Tensor, partition: Partition) -> Tensor:
        tol = assign.default_tol if self.tol is None else self.tol
        rows, is_last = len(partition.labels), False
        within = from_leader(partition.variance_split())[0] if partition.is_assigned else np.inf
        for step in range(1, self.max_iter + 2):
            with progress(f"k-means step {step}", rows) as advance:
                assign(centers, partition, advance)
            moved = partition.synchronise()
            self.n_iter_ = min(step, self.max_iter)
            if is_last or (moved == 0 and not assign.overshoot and partition.counts.all()):
                break
            reseeded = partition.reseed_empty(centers)
            before, (within, between) = within, from_leader(partition.variance_split())
            log.debug(f"k-means step {step}: {within:.6g} within clusters, {moved:,} points moved.")
            settled = moved == 0 or (tol > 0 and before - within <= tol * min(within, between))
            is_last = step == self.max_iter or (settled and reseeded <= tol * len(centers) / 10)
            centers = partition.means(centers, 0 if step == 1 or is_last else assign.overshoot)
        with progress("Labelling", rows) as advance:
            assign.finish(centers, partition, advance)
        partition.synchronise()
        return centers

    def _keep(
        self, assign: FullAssignment, centers: Tensor, partition: Partition, zero_rows: int
    ) -> None:
        local = partition.points.local
        self._origin, self.precision_ = local.origin, assign.precision
        self.labels_ = local.with_zero_rows(partition.labels)
        self.inertia_, self.cluster_sizes_ = partition.inertia(centers), partition.counts.numpy()
        whole = centers if local.origin is None else centers + local.origin
        self.cluster_centers_: NDArray[np.floating[Any]] = whole.to(local.dtype).numpy()
        if zero_rows:
            self.cluster_sizes_[0] += zero_rows
            log.warning(
                f"{zero_rows:,} rows are all zeros and have no direction. They took no part in the "
                "fit, and have label 0."
            )
        if empty := int((self.cluster_sizes_ == 0).sum()):
            within, between = partition.variance_split()
            cause = "they lost their points in the last step"
            if within <= 1e-9 * max(between, 1e-30) or between <= 0:
                cause = "the data has fewer distinct points than that"
            log.warning(f"{empty:,} of {self.n_clusters:,} clusters are empty: {cause}.")
        if isinstance(assign, TwoLevelAssignment) and assign.was_capped:
            log.info(
                "k-means limited how many centres each point meets, which trades some quality for "
                'time. algorithm="lloyd" compares with all of them.'
            )


def _shifted(centers: Tensor, origin: Tensor | None) -> Tensor:
    return (centers if origin is None else centers - origin).float()
