"""Embed, cluster, and train the margin head on the clusters: once (UNICOM), or in rounds."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from nearkin.clustering.graph import graph_clusters
from nearkin.clustering.points import gathered
from nearkin.clustering.pseudo_labels import as_classes, class_means, describe_labels, kmeans_labels
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.transforms.augment import View
from nearkin.distributed.collectives import on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.errors import require
from nearkin.methods import components
from nearkin.methods.label_free import LabelFree, view_targets
from nearkin.methods.watch import announce_clusters
from nearkin.models.embedder import Embedder
from nearkin.progress import log
from nearkin.seeds import derive_seed, generator
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Figures


class Cluster(LabelFree):
    """With `use_labels`, known classes keep the first ids, and train alone in round 1."""

    large_views = 1
    labels: Tensor  # (N,)

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: TrainSettings, cache_bytes: float
    ) -> None:
        super().__init__(embedder, catalog, settings, cache_bytes)
        self._known = (
            catalog.labels.codes if settings.use_labels else np.full(len(catalog), MISSING)
        )
        self.register_buffer("labels", torch.full((len(catalog),), MISSING))
        # Until there are clusters, a head of the expected size checks that one will fit.
        self.head = components.create_head(
            settings, max(settings.clusters or (2,)), embedder.dim, self.device
        )
        self._assigned: NDArray[np.int64] = np.empty(0, np.int64)

    @property
    def class_names(self) -> Iterable[str]:
        return self.catalog.labels.names if self.settings.use_labels else ()

    def create_optimizers(self) -> list[Optimizer]:
        self._row_optimizer = components.create_row_optimizer(self.settings, self.head.parameters())
        return [*super().create_optimizers(), self._row_optimizer]

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        self._adopt(saved["labels"].numpy())

    def before_round(self, number: int) -> Figures:
        vectors, earlier = self.whitened_rows(), self.labels.cpu().numpy().copy()
        labels = as_classes(self._find_clusters(vectors, number), self._known)
        if labels.max() < 1:
            problem = "The images form fewer than two clusters"
            require(number, f"{problem}. Change --graph-eps, or use --clustering kmeans.")
            log.warning(f"{problem}, so the last round's stay.")
            labels = earlier
        own = own_rows(len(labels))
        means = class_means(vectors, labels[own.start : own.stop], int(labels.max()) + 1)
        self._adopt(labels)
        components.start_centers(self.head, means)
        return announce_clusters(number, describe_labels(labels, earlier))

    def _find_clusters(self, vectors: Tensor, number: int) -> NDArray[np.int64]:
        settings = self.settings
        if number == 0 and (settings.rounds or 1) > 1 and self._known.max() >= 1:
            return np.full(len(self._known), MISSING)
        if settings.clustering == "graph":
            everything = gathered(vectors)
            return on_leader(lambda: graph_clusters(everything, settings.graph_eps))
        seed = derive_seed(settings.seed, "round", number)
        return kmeans_labels(vectors, max(settings.clusters or ()), seed, self.device)[0]

    def _adopt(self, labels: NDArray[np.int64]) -> None:
        """Ids mean something new, so the centres and their optimiser state start again."""
        self.labels.copy_(torch.from_numpy(labels))
        self._assigned = np.flatnonzero(labels != MISSING)
        group, draws = self._row_optimizer.param_groups[0], self.head.draws
        self._row_optimizer.state.clear()
        del self.head, group["params"][:]  # freed first: two heads might not fit
        self.head = components.create_unchecked_head(
            self.settings, int(labels.max()) + 1, self.embedder.dim
        ).to(self.device)
        self.head.draws.copy_(draws)
        group["params"].append(self.head.centers)
        self.tables["head.centers"] = self.head.rows

    def images_for(self, position: int) -> list[int]:
        """An image without a class gives its place to one that has."""
        drawn = self.sampler.global_batch(position)
        stand_ins = generator(self.settings.seed, position, "stand-ins").choice(
            self._assigned, len(drawn)
        )
        places = np.searchsorted(self._assigned, drawn).clip(max=len(self._assigned) - 1)
        chosen = np.where(self._assigned[places] == drawn, drawn, stand_ins)
        indices: list[int] = chosen[self.sampler.places].tolist()
        return indices

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.head(projections.flatten(0, 1), view_targets(self.labels[indices], views))
        return loss, {"top1": self.head.top1, "top5": self.head.top5}
