"""Embed, cluster, and train the margin head on the clusters: once (UNICOM), or in rounds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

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
from nearkin.distributed.messages import on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.errors import require
from nearkin.methods.label_free import (
    FEWEST_FOR_NEIGHBORS,
    LabelFree,
    LabelFreeSettings,
    check_cluster_counts,
    expected_classes,
    resolve_label_free,
    stays_near_start,
    view_targets,
)
from nearkin.metrics.collapse import announce_clusters
from nearkin.progress import log
from nearkin.seeds import derive_seed, generator
from nearkin.settings.groups import Head
from nearkin.settings.request import Request
from nearkin.training.heads import (
    create_head,
    create_unchecked_head,
    head_tables,
    resolve_head,
    start_centers,
)
from nearkin.training.method import Metrics
from nearkin.training.optimizers import create_row_optimizer
from nearkin.training.setup import LabelUse, Setup

_FEWEST_ROUNDS = 4


@dataclass(frozen=True)
class Clustering(LabelFreeSettings):
    rounds: int
    clustering: str
    clusters: tuple[int, ...]
    graph_eps: float


@dataclass(frozen=True)
class Settings(Clustering):
    head: Head


class Cluster(LabelFree[Settings]):
    """With `use_labels`, known classes keep the first ids, and train alone in round 1."""

    large_views = 1
    labels: Tensor  # (N,)

    @classmethod
    def reason_to_choose(cls, catalog: Catalog) -> str | None:
        if catalog.num_classes < 2:
            return None
        share = catalog.labels.counts().sum() / len(catalog)
        return f"only {share:.0%} of the images have a label, and it trains on the rest too"

    @classmethod
    def resolve_labels(cls, request: Request, is_automatic: bool) -> LabelUse:
        return LabelUse.PARTIAL if request.resolve("use_labels", is_automatic) else LabelUse.IGNORED

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        images = len(setup.catalog)
        is_unlabelled = setup.labels is LabelUse.IGNORED  # known classes tell k-means their size
        suits_graph = is_unlabelled and stays_near_start(setup) and images >= FEWEST_FOR_NEIGHBORS
        clustering = resolve_label_free(
            request,
            setup,
            Clustering,
            rounds=max(math.ceil(setup.length.epochs), _FEWEST_ROUNDS),
            clustering="graph" if suits_graph and "clusters" not in request else "kmeans",
            clusters=(expected_classes(setup),),
        )
        check_cluster_counts(clustering.clusters, images)
        require(
            len(clustering.clusters) == 1, "This method has one head. Give --clusters one number."
        )
        head = resolve_head(request, setup, clustering.clusters[0], starts_random=False)
        return Settings(**vars(clustering), head=head)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.rounds = settings.rounds
        self._uses_labels = setup.labels is LabelUse.PARTIAL
        unknown = np.full(len(setup.catalog), MISSING)
        self._known = setup.catalog.labels.codes if self._uses_labels else unknown
        self.register_buffer("labels", torch.tensor(unknown))
        # Until there are clusters, a head of the expected size checks that one will fit.
        self.head = create_head(setup, settings.head, settings.clusters[0])
        self._assigned: NDArray[np.int64] = np.empty(0, np.int64)

    @property
    def class_names(self) -> Iterable[str]:
        return self.catalog.labels.names if self._uses_labels else ()

    def create_optimizers(self) -> list[Optimizer]:
        head = self.settings.head
        centers = self.head.parameters()
        self._row_optimizer = create_row_optimizer(self.setup.optimization, head, centers)
        return [*super().create_optimizers(), self._row_optimizer]

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        self._adopt(saved["labels"].numpy())

    def before_round(self, number: int) -> Metrics:
        vectors = self.whitened_rows()
        earlier = self.labels.cpu().numpy().copy()
        labels = as_classes(self._find_clusters(vectors, number), self._known)
        if labels.max() < 1:
            problem = "The images form fewer than two clusters"
            require(number, f"{problem}. Change --graph-eps, or use --clustering kmeans.")
            log.warning(f"{problem}, so the last round's stay.")
            labels = earlier
        own = own_rows(len(labels))
        means = class_means(vectors, labels[own.start : own.stop], int(labels.max()) + 1)
        self._adopt(labels)
        start_centers(self.head, means)
        return announce_clusters(number, describe_labels(labels, earlier))

    def _find_clusters(self, vectors: Tensor, number: int) -> NDArray[np.int64]:
        settings = self.settings
        if number == 0 and settings.rounds > 1 and self._known.max() >= 1:
            return np.full(len(self._known), MISSING)
        if settings.clustering == "graph":
            everything = gathered(vectors)
            return on_leader(lambda: graph_clusters(everything.to(self.device), settings.graph_eps))
        seed = derive_seed(self.seed, "round", number)
        return kmeans_labels(vectors, settings.clusters[0], seed, self.device)[0]

    def _adopt(self, labels: NDArray[np.int64]) -> None:
        """Ids mean something new, so the centres and their optimiser state start again."""
        self.labels.copy_(torch.from_numpy(labels))
        self._assigned = np.flatnonzero(labels != MISSING)
        classes = int(labels.max()) + 1
        group = self._row_optimizer.param_groups[0]
        draws = self.head.draws
        self._row_optimizer.state.clear()
        del self.head, group["params"][:]  # freed first: two heads might not fit
        self.head = create_unchecked_head(self.setup, self.settings.head, classes).to(self.device)
        self.head.draws.copy_(draws)
        group["params"].append(self.head.centers)
        self.tables.update(head_tables(self.head))

    def images_for(self, position: int) -> list[int]:
        """An image without a class gives its place to one that has."""
        drawn = self.sampler.global_batch(position)
        stand_ins = generator(self.seed, position, "stand-ins").choice(self._assigned, len(drawn))
        places = np.searchsorted(self._assigned, drawn).clip(max=len(self._assigned) - 1)
        chosen = np.where(self._assigned[places] == drawn, drawn, stand_ins)
        indices: list[int] = chosen[self.sampler.places].tolist()
        return indices

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.head(projections.flatten(0, 1), view_targets(self.labels[indices], views))
        return loss, {"top1": self.head.top1, "top5": self.head.top5}
