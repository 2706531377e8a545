"""VICReg, whose second view may be of a mutual nearest neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.clustering.points import gathered
from nearkin.data.catalog import Catalog
from nearkin.data.transforms.augment import View
from nearkin.distributed.ranks import own_rows
from nearkin.losses.vicreg import TERMS, VICRegLoss
from nearkin.methods.label_free import (
    SMALL_DATA,
    LabelFree,
    LabelFreeSettings,
    has_telling_neighbors,
    resolve_label_free,
)
from nearkin.models.projector import Projector
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.method import Metrics
from nearkin.training.setup import Setup

_NEIGHBORS = 5
_MOST_SEARCHED_VALUES = 2e9  # every rank holds all the embeddings while it finds neighbours


@dataclass(frozen=True)
class Settings(LabelFreeSettings):
    rounds: int
    neighbors: int
    projector: str
    projector_norm: str
    invariance_weight: float
    variance_weight: float
    covariance_weight: float


class VICReg(LabelFree[Settings]):
    """Neighbours show changes that no augmentation makes, such as another writer's hand."""

    partners: Tensor  # (N, neighbours); the image itself where a neighbour is not mutual

    @classmethod
    def reason_to_choose(cls, catalog: Catalog) -> str | None:
        if catalog.num_classes >= 2:
            return None
        return "there are no classes to train on, and no method measured better without them"

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        images = len(setup.catalog)
        fits = images * setup.embedder.dim <= _MOST_SEARCHED_VALUES
        is_large = setup.is_pretrained and images >= SMALL_DATA and fits
        neighbors = _NEIGHBORS if is_large or has_telling_neighbors(setup) else 0
        return resolve_label_free(
            request, setup, Settings, projector="1024-1024", neighbors=neighbors
        )

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.rounds = settings.rounds
        width = setup.embedder.width
        self.network.projector = Projector(width, settings.projector, settings.projector_norm)
        self.criterion = VICRegLoss(
            settings.invariance_weight, settings.variance_weight, settings.covariance_weight
        )
        shape = len(setup.catalog), min(settings.neighbors, len(setup.catalog) - 1)
        self.register_buffer("partners", torch.zeros(shape, dtype=torch.int64))

    def before_round(self, number: int) -> Metrics:
        count, neighbors = self.partners.shape
        if not neighbors:
            return {}
        vectors = gathered(self.whitened_rows()).to(self.device)
        nearest = gathered(nearest_others(vectors, neighbors, own_rows(count)))
        own = torch.arange(count, device=self.device)[:, None]
        is_mutual = (nearest[nearest] == own[..., None]).any(2)
        self.partners = self.partners.cpu()  # where each step reads it
        self.partners.copy_(torch.where(is_mutual, nearest, own))
        return {"mutual_share": float(is_mutual.float().mean())}

    def images_for(self, position: int) -> list[int]:
        indices = super().images_for(position)
        neighbors = self.partners.shape[1]
        if not neighbors:
            return indices
        random = generator(self.seed, position, "partners")
        columns = random.integers(neighbors, size=self.sampler.batch_size)[self.sampler.places]
        return indices + self.partners[indices, columns.tolist()].tolist()

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.criterion(*projections.unbind(1))
        return loss, dict(zip(TERMS, self.criterion.terms, strict=True))
