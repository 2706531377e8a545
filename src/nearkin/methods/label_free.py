"""What the methods that need no labels share: views, guards, and finishing the model."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import View
from nearkin.distributed.collectives import Shares
from nearkin.distributed.ranks import own_rows
from nearkin.errors import require
from nearkin.inference.passes import embed_on_all_ranks, embed_own_rows, inference_images
from nearkin.kernels.tiles import unit_rows
from nearkin.losses.batches import IGNORED_LABEL
from nearkin.losses.probe import probe_loss
from nearkin.methods import components
from nearkin.methods.view_network import ViewNetwork
from nearkin.methods.watch import Watch
from nearkin.models.backbones import describe_backbone
from nearkin.models.embedder import Embedder
from nearkin.models.projector import Projector
from nearkin.models.whitening import fit_neck
from nearkin.seeds import generator
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Batch, Figures, Forward, Method

_WHITENING_IMAGES, _WATCHED_IMAGES = 4096, 512
_MOST_PROBED_CLASSES = 100_000  # the probe is one dense layer
_SMALL_SIDE, _SMALL_AREAS = 96 / 224, 0.35  # shares of a large view's side, and of its least area


class LabelFree(Method):
    """A subclass gives `objective`. The saved model is the backbone with a freshly fitted neck."""

    network: ViewNetwork
    large_views = 2

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: TrainSettings, cache_bytes: float
    ) -> None:
        super().__init__()
        self.catalog, self.settings, self.tables = catalog, settings, {}
        probes = settings.probe and 2 <= catalog.num_classes <= _MOST_PROBED_CLASSES
        require(
            probes or settings.validate or not settings.probe,
            f"--probe needs --validate, or from 2 to {_MOST_PROBED_CLASSES:,} labelled classes to "
            f"train on; there are {catalog.num_classes:,}.",
        )
        self.network = ViewNetwork(embedder, catalog.num_classes if probes else 0)
        self.sampler = components.create_sampler(settings, catalog)
        self._augment = components.create_augmentation(settings)
        size = self._augment.source_size(embedder.spec.size)
        self.images = components.create_images(catalog, size, cache_bytes * 2 / 3)
        self.plain_images = inference_images(catalog, embedder.spec, cache_bytes / 3)
        count = min(len(catalog), _WHITENING_IMAGES)
        self._sample = (
            generator(settings.seed, "sample").choice(len(catalog), count, False).tolist()
        )
        self._is_at_start = True
        self.watch = Watch(min(count, _WATCHED_IMAGES))
        self.start = (
            copy.deepcopy(embedder.backbone).requires_grad_(False) if settings.blend else None
        )

    @property
    def embedder(self) -> Embedder:
        return self.network.embedder

    @property
    def device(self) -> torch.device:
        return self.embedder.device

    def create_projector(self, width: int, spec: str | None) -> Projector:
        return Projector(width, spec or "", self.settings.projector_norm)

    def create_optimizers(self) -> list[Optimizer]:
        return [components.create_optimizer(self.settings, self.network.parameters())]

    def before_step(self, step: int) -> None:
        self._is_at_start = False
        self.network.backbone_trains = components.set_backbone_mode(
            self.embedder.backbone, self.settings, step
        )

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        views, indices = self.views(batch), batch.indices[: len(self.sampler.places)]
        projections, logits, *cells = forward(*(view.images for view in views))
        loss, figures = self.objective(indices, views, projections, cells)
        if self.network.probe is not None:
            labels = torch.from_numpy(self.catalog.labels.codes[indices]).to(logits.device).long()
            probed, top1, top5 = probe_loss(logits, labels)
            loss = loss + (probed - probed.detach())  # it trains, and stays out of the logged loss
            figures |= {"probe_top1": top1, "probe_top5": top5}
        return loss, figures

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and its figures, from this rank's images and what `ViewNetwork` made of them."""
        raise NotImplementedError

    def views(self, batch: Batch) -> list[View]:
        """The large views, then the small. A batch's second half, if any, gives the second view."""
        places, large, pixels = self.sampler.places, self._augment, batch.pixels
        own, partners = pixels[: len(places)], pixels[len(pixels) - len(places) :]
        small = dataclasses.replace(
            large, min_area=large.min_area * _SMALL_AREAS, max_area=large.min_area
        )
        plans = [(large, self.embedder.spec.size)] * self.large_views
        if self.settings.small_views:
            plans += [(small, self._small_size())] * self.settings.small_views
        key = self.settings.seed, batch.position
        return [
            augment.view(partners if number == 1 else own, size, places, *key, number)
            for number, (augment, size) in enumerate(plans)
        ]

    def _small_size(self) -> Size:
        height, width = self.embedder.spec.size
        if describe_backbone(self.embedder.spec.backbone)["fixed_input_size"]:
            return height, width
        return max(32, round(height * _SMALL_SIDE)), max(32, round(width * _SMALL_SIDE))

    @torch.no_grad()
    def whitened_rows(self) -> Tensor:
        """Fit the neck afresh, and return unit embeddings of this rank's share of all images."""
        embedder = self.embedder
        features = embed_own_rows(embedder, self.plain_images, embedder.features)
        self._fit_neck(embedder, self.sample_of(features))
        parts = (embedder.project(part.to(self.device)).cpu() for part in features.split(8192))
        return unit_rows(torch.cat(list(parts)))

    def sample_of(self, rows: Tensor) -> Tensor:
        """From this rank's share of a table over all images, the rows of a global sample."""
        sample, own = np.sort(self._sample), own_rows(len(self.catalog))
        sampled = rows[sample[(sample >= own.start) & (sample < own.stop)] - own.start]
        return Shares(len(sampled)).gather(sampled)

    def finished_model(self) -> Embedder:
        if self._is_at_start and self.embedder.neck_has_trained:  # judge against the user's model
            return self.embedder
        model = copy.deepcopy(self.embedder)
        if self.start is not None:
            blend_weights(model.backbone, self.start, self.settings.blend or 0.0)
        self._fit_neck(
            model, embed_on_all_ranks(model, self.plain_images, model.features, self._sample)
        )
        return model

    def health(self) -> Figures:
        """Of the bare features: whitening and blending would hide a collapse."""
        embedder, watched = self.embedder, self._sample[:_WATCHED_IMAGES]
        figures: Figures = self.watch(
            embed_on_all_ranks(embedder, self.plain_images, embedder.features, watched)
        )
        return figures

    def _fit_neck(self, model: Embedder, features: Tensor) -> None:
        fit_neck(model.neck, features, self.settings.seed, self.settings.whitening)


def blend_weights(module: nn.Module, start: nn.Module, share: float) -> None:
    """Move a module's weights and statistics `share` of the way back to those of `start`."""
    starting = start.state_dict()
    for name, values in module.state_dict().items():
        if values.is_floating_point():
            values.lerp_(starting[name], share)


def view_targets(labels: Tensor, views: Sequence[View]) -> Tensor:
    """Each image's class, once for each of its views. A head ignores an image without one."""
    return labels.masked_fill(labels == MISSING, IGNORED_LABEL).repeat_interleave(len(views))
