"""DeepCluster-v2 (Caron et al., 2020): every view must predict its image's clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nearkin.clustering.points import gathered
from nearkin.clustering.pseudo_labels import describe_labels, kmeans_labels
from nearkin.data.columns import MISSING
from nearkin.data.transforms.augment import View
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.catalogs import embed_own_rows
from nearkin.kernels.tiles import unit_rows
from nearkin.losses.margin_softmax import MarginSoftmax
from nearkin.losses.margins import NormSoftmax
from nearkin.methods.label_free import (
    LabelFree,
    LabelFreeSettings,
    check_cluster_counts,
    expected_classes,
    resolve_label_free,
    view_targets,
)
from nearkin.metrics.collapse import announce_clusters
from nearkin.models.projector import Projector
from nearkin.seeds import derive_seed
from nearkin.settings.request import Request
from nearkin.training.heads import default_sample_rate
from nearkin.training.method import Metrics
from nearkin.training.setup import Setup


@dataclass(frozen=True)
class Settings(LabelFreeSettings):
    rounds: int
    clusters: tuple[int, ...]
    scale: float
    sample_rate: float
    projector: str
    projector_norm: str


class DeepCluster(LabelFree[Settings]):
    """The heads hold the centroids, and never train. They take the large views' banks in turn."""

    bank: Tensor  # (this rank's images, large views, d): the latest projections, by image id
    labels: Tensor  # (heads, N)

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        count = expected_classes(setup)
        clusters = request.resolve("clusters", (count, count, max(2, count // 2)))
        check_cluster_counts(clusters, len(setup.catalog))
        return resolve_label_free(
            request,
            setup,
            Settings,
            scale=10.0,
            sample_rate=default_sample_rate(max(clusters)),
            projector="1024-128",
            small_views=2 if setup.preset == "photos" else 0,
        )

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.rounds = settings.rounds
        catalog = setup.catalog
        projector = Projector(setup.embedder.width, settings.projector, settings.projector_norm)
        self.network.projector = projector
        dim = projector.dim
        self.heads = nn.ModuleList(
            MarginSoftmax(
                count,
                dim,
                NormSoftmax(settings.scale),
                sample_rate=settings.sample_rate,
                precision=setup.updates.precision,
                seed=derive_seed(self.seed, "head", number),
            )
            for number, count in enumerate(settings.clusters)
        ).requires_grad_(False)
        self._rows = own_rows(len(catalog))
        self.register_buffer("bank", torch.zeros(len(self._rows), self.large_views, dim))
        self.register_buffer("labels", torch.full((len(self.heads), len(catalog)), MISSING))
        self.tables["bank"] = self._rows
        self.tables |= {f"heads.{n}.centers": head.rows for n, head in enumerate(self._heads)}

    @property
    def _heads(self) -> list[MarginSoftmax]:
        return [head for head in self.heads if isinstance(head, MarginSoftmax)]

    @torch.no_grad()
    def initialize(self) -> None:
        """Fill the banks from the plain images."""
        projector = self.network.projector
        assert projector is not None
        features = embed_own_rows(self.embedder, self.plain_images, self.embedder.features)
        projector.fit_norms(self.sample_of(features).to(self.device))
        for rows, part in zip(self.bank.split(8192), features.split(8192), strict=True):
            part = part.to(self.device)  # an unreadable image's row is zero, and stays unassigned
            rows.copy_((unit_rows(projector(part)) * part.any(1, keepdim=True))[:, None])

    @torch.no_grad()
    def before_round(self, number: int) -> Metrics:
        earlier = self.labels[0].cpu().numpy().copy()
        for index, head in enumerate(self._heads):
            seed = derive_seed(self.seed, "round", number, index)
            labels, centers = kmeans_labels(
                self.bank[:, index % self.large_views], head.num_classes, seed, self.device
            )
            head.centers.copy_(centers[head.rows.start : head.rows.stop])
            self.labels[index] = torch.from_numpy(labels)
        return announce_clusters(number, describe_labels(self.labels[0].cpu().numpy(), earlier))

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        self._remember(indices, projections.detach()[:, : self.large_views].float())
        losses = [
            head(projections.flatten(0, 1), view_targets(labels, views))
            for head, labels in zip(self._heads, self.labels[:, indices], strict=True)
        ]
        first = self._heads[0]
        return torch.stack(losses).mean(), {"top1": first.top1, "top5": first.top5}

    def _remember(self, indices: list[int], projections: Tensor) -> None:
        """Each rank stores its own images' projections, whichever rank made them."""
        # An image can be in a batch twice. Its first place counts, so that the result is fixed.
        ids, places = np.unique(gathered(torch.tensor(indices, dtype=torch.int64)), True)
        is_own = (ids >= self._rows.start) & (ids < self._rows.stop)
        self.bank[ids[is_own] - self._rows.start] = unit_rows(gathered(projections)[places[is_own]])
