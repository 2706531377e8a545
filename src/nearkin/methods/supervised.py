"""Training on labels: the margin softmax, with an optional pair loss beside it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.inference.passes import embed_on_all_ranks, inference_images
from nearkin.kernels.tiles import sums_by_label, unit_rows
from nearkin.methods import components
from nearkin.models.embedder import Embedder
from nearkin.models.whitening import fit_neck
from nearkin.seeds import generator
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Batch, Forward, Method

_STARTING_IMAGES = 2048  # embedded to start the neck and the centres from
_FEWEST_PER_CENTER = 4


class _Network(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder
        self.backbone_trains = True

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(self.backbone_trains):
            pooled = self.embedder.features(images)
        return pooled, self.embedder.project(pooled)


class Supervised(Method):
    """Every image of the catalog has a label."""

    network: _Network

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: TrainSettings, cache_bytes: float
    ) -> None:
        super().__init__()
        self._catalog, self._settings = catalog, settings
        self.network = _Network(embedder)
        self.sampler = components.create_sampler(settings, catalog)
        self.pair_loss = components.create_pair_loss(settings)
        device = embedder.device
        self.head = components.create_head(settings, catalog.num_classes, embedder.dim, device)
        self.tables = {"head.centers": self.head.rows}
        self._augment = components.create_augmentation(settings)
        size = self._augment.source_size(embedder.spec.size)
        self.images = components.create_images(catalog, size, cache_bytes)

    @property
    def embedder(self) -> Embedder:
        return self.network.embedder

    @property
    def class_names(self) -> Iterable[str]:
        return self._catalog.labels.names

    def create_optimizers(self) -> list[Optimizer]:
        return [
            components.create_optimizer(self._settings, self.network.parameters()),
            components.create_row_optimizer(self._settings, self.head.parameters()),
        ]

    @torch.no_grad()
    def initialize(self) -> None:
        """Start the neck and the centres from what the backbone already knows."""
        if self._settings.weights == "none":
            return
        sample = self._starting_sample()
        images = inference_images(sample, self.embedder.spec)
        features = embed_on_all_ranks(self.embedder, images, self.embedder.features)
        if not self.embedder.neck_has_trained:
            fit_neck(self.embedder.neck, features, self._settings.seed, standardise=True)
        if sample.num_classes == self.head.num_classes:
            units = unit_rows(self.embedder.project(features.to(self.embedder.device))).cpu()
            sums = sums_by_label(units, torch.from_numpy(sample.labels.codes), sample.num_classes)
            components.start_centers(self.head, unit_rows(sums))

    def _starting_sample(self) -> Catalog:
        """A few images of every class if that is affordable, and otherwise of any."""
        catalog, random = self._catalog, generator(self._settings.seed, "starting sample")
        if catalog.num_classes > _STARTING_IMAGES:
            return catalog.take(random.choice(len(catalog), _STARTING_IMAGES, replace=False))
        per_class = max(_FEWEST_PER_CENTER, _STARTING_IMAGES // catalog.num_classes)
        return catalog.take(np.flatnonzero(catalog.labels.shuffled_places(random) < per_class))

    def before_step(self, step: int) -> None:
        self.network.backbone_trains = components.set_backbone_mode(
            self.embedder.backbone, self._settings, step
        )

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        device, key = self.embedder.device, (self._settings.seed, batch.position)
        labels = torch.from_numpy(self._catalog.labels.codes[batch.indices]).to(device)
        images = self._augment(batch.pixels, self.embedder.spec.size, self.sampler.places, *key)
        pooled, embeddings = forward(images)
        loss = self.head(embeddings, labels)
        figures = {"top1": self.head.top1, "top5": self.head.top5}
        if self.pair_loss is not None:
            points = pooled if self._settings.pair_input == "pooled" else embeddings
            figures["pair_loss"] = self.pair_loss(points, labels)
            loss = loss + self._settings.pair_weight * figures["pair_loss"]
        return loss, figures
