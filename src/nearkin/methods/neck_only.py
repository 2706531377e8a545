"""`--tune neck`: embed each image once with the frozen backbone, and solve for the neck."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.embedding.catalogs import embed_on_all_ranks, inference_images
from nearkin.errors import require
from nearkin.models.feature_cache import FeatureCache
from nearkin.models.whitening import fit_neck, reset_norms
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.method import Forward, Method, Metrics, TrainingBatch
from nearkin.training.neck_samples import class_deviations, neighbor_deviations, sample_by_class
from nearkin.training.setup import LabelUse, Setup

_MOST_IMAGES = 50_000  # more would barely change a covariance


class NeckOnly(Method[float]):
    """It stands in for any method, and its one setting is the shrinkage.

    The run starts from plain whitening, and its one step fits the neck. So validation compares
    the two. The loss is the share of the embeddings' variance that lies within classes.
    """

    cache_share = 0.0

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> float:
        require(setup.embedder.spec.neck == "linear", "Tuning the neck needs --neck linear.")
        return float(request.resolve("shrinkage"))

    def __init__(self, setup: Setup, settings: float) -> None:
        super().__init__(setup, settings)
        self.network = nn.ModuleDict({"embedder": setup.embedder})
        setup.embedder.feature_cache = FeatureCache(setup.cache_bytes)
        self._sample = self._choose_sample()
        self._within_share = 1.0

    @property
    def class_names(self) -> Iterable[str]:
        return () if self.setup.labels is LabelUse.IGNORED else self.setup.catalog.labels.names

    def _choose_sample(self) -> Catalog:
        catalog = self.setup.catalog
        if len(catalog) <= _MOST_IMAGES:
            return catalog
        log.info(f"The neck is fitted to about {_MOST_IMAGES:,} of the {len(catalog):,} images.")
        if self.setup.labels is not LabelUse.IGNORED and catalog.num_classes:
            return sample_by_class(catalog, _MOST_IMAGES, self.seed)
        return catalog.take(
            generator(self.seed, "sample").choice(len(catalog), _MOST_IMAGES, False)
        )

    def create_optimizers(self) -> list[Optimizer]:
        """The loop wants one, though no gradient ever comes."""
        return [torch.optim.SGD(self.embedder.neck.parameters(), lr=0.0)]

    def initialize(self) -> None:
        embedder = self.embedder
        images = inference_images(self._sample, embedder.spec)
        features = embed_on_all_ranks(embedder, images, embedder.features)
        is_readable = features.any(1)
        self._features = features[is_readable]
        self._labels = self._sample.labels.codes[is_readable.numpy()]
        if not embedder.neck_has_trained:
            fit_neck(embedder.neck, self._features, self.seed)

    @torch.no_grad()
    def before_round(self, number: int) -> Metrics:
        deviations = None
        if self.setup.labels is not LabelUse.IGNORED:
            deviations = class_deviations(self._features, self._labels)
            if deviations is None:
                log.warning(
                    "Too few classes have two images, so the neck is fitted without labels."
                )
        if deviations is None:
            deviations = neighbor_deviations(self._features, self._project(self._features))
        neck = self.embedder.neck
        reset_norms(neck)
        fit_neck(neck, self._features, self.seed, deviations=deviations, shrinkage=self.settings)
        if deviations is not None:
            # The neck's outputs have mean 0 and variance 1.
            projected = self._project(self._features.mean(0) + deviations)
            self._within_share = float(projected.square().mean())
        return {}

    def _project(self, features: Tensor) -> Tensor:
        return self.embedder.eval().project(features.to(self.embedder.device)).cpu()

    def images_for(self, position: int) -> list[int]:
        return []

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        return torch.tensor(self._within_share, device=self.embedder.device, requires_grad=True), {}
