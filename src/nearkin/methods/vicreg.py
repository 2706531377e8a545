"""VICReg, whose second view may be of a mutual nearest neighbour."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nearkin.clustering.points import gathered
from nearkin.data.catalog import Catalog
from nearkin.data.transforms.augment import View
from nearkin.distributed.ranks import own_rows
from nearkin.losses.vicreg import TERMS, VICRegLoss
from nearkin.methods.label_free import LabelFree
from nearkin.metrics.health import nearest_others
from nearkin.models.embedder import Embedder
from nearkin.seeds import generator
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Figures


class VICReg(LabelFree):
    """Neighbours show changes that no augmentation makes, such as another writer's hand."""

    partners: Tensor  # (N, neighbours); the image itself where a neighbour is not mutual

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: TrainSettings, cache_bytes: float
    ) -> None:
        super().__init__(embedder, catalog, settings, cache_bytes)
        self.network.projector = self.create_projector(embedder.width, settings.projector)
        self.criterion = VICRegLoss(
            settings.invariance_weight, settings.variance_weight, settings.covariance_weight
        )
        shape = len(catalog), min(settings.neighbors or 0, len(catalog) - 1)
        self.register_buffer("partners", torch.zeros(shape, dtype=torch.int64))

    def before_round(self, number: int) -> Figures:
        count, neighbors = self.partners.shape
        if not neighbors:
            return {}
        vectors = gathered(self.whitened_rows()).to(self.device)
        nearest = gathered(nearest_others(vectors, neighbors, own_rows(count)))
        own = torch.arange(count, device=self.device)[:, None]
        is_mutual = (nearest[nearest] == own[..., None]).any(2)
        self.partners.copy_(torch.where(is_mutual, nearest, own))
        return {"mutual_share": float(is_mutual.float().mean())}

    def images_for(self, position: int) -> list[int]:
        indices, neighbors = super().images_for(position), self.partners.shape[1]
        if not neighbors:
            return indices
        random = generator(self.settings.seed, position, "partners")
        columns = random.integers(neighbors, size=self.sampler.batch_size)[self.sampler.places]
        return indices + self.partners[indices, columns.tolist()].tolist()

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.criterion(*projections.unbind(1))
        return loss, dict(zip(TERMS, self.criterion.terms, strict=True))
