"""`--tune neck`: embed each image once with the frozen backbone, and solve for the neck."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from nearkin.data.catalog import Catalog
from nearkin.embedding.catalogs import embed_on_all_ranks
from nearkin.embedding.loop import inference_images
from nearkin.errors import require
from nearkin.models.feature_cache import FeatureCache
from nearkin.models.whitening import fit_neck, reset_norms
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.neck_samples import class_deviations, neighbor_deviations, sample_by_class
from nearkin.training.setup import LabelUse, Setup
from nearkin.training.solving import Solution, SolvedMethod

_MOST_IMAGES = 50_000  # more would barely change a covariance


class NeckOnly(SolvedMethod[float]):
    """It stands in for any method, and its one setting is the shrinkage.

    The run starts from plain whitening, so validation compares the solved neck with that.
    The loss is the share of the embeddings' variance that lies within classes.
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
        self._sample = self.with_varied_copies(self._choose_sample())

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
    def solve(self) -> Solution:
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
        if deviations is None:
            return Solution(loss=1.0, images=len(self._features))
        projected = self._project(self._features.mean(0) + deviations)  # all have variance 1
        return Solution(float(projected.square().mean()), len(self._features))

    def _project(self, features: Tensor) -> Tensor:
        return self.embedder.eval().project(features.to(self.embedder.device)).cpu()
