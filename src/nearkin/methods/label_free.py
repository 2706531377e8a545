"""What the methods that need no labels share: views, guards, and finishing the model."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import STRONG_PRESETS, View
from nearkin.distributed.collectives import Shares
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.catalogs import embed_on_all_ranks, embed_own_rows
from nearkin.embedding.loop import inference_images
from nearkin.errors import require
from nearkin.kernels.tiles import unit_rows
from nearkin.losses.batches import IGNORED_LABEL
from nearkin.losses.probe import probe_loss
from nearkin.metrics.collapse import CollapseMonitor
from nearkin.models.embedder import Embedder
from nearkin.models.view_network import ViewNetwork
from nearkin.models.whitening import fit_neck
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.settings.values import flag
from nearkin.training.method import Forward, Method, Metrics, TrainingBatch
from nearkin.training.neck_samples import neighbor_deviations
from nearkin.training.setup import Defaults, LabelUse, Setup, Situation

SMALL_DATA = 10_000  # images; fewer are soon memorised, so training must stay near its start
FEWEST_FOR_NEIGHBORS = 1000  # images

_GENTLE_EPOCHS, _FEWEST_GENTLE_IMAGES = 3, 6400  # seen in all
_BLEND, _BLEND_WITHOUT_NORMS = 0.5, 0.7
_WHITENING_IMAGES = 4096
_MONITORED_IMAGES = 512
_MOST_PROBED_CLASSES = 100_000  # the probe is one dense layer
_SMALL_SIDE = 96 / 224  # as a share of a large view's side
_SMALL_AREAS = 0.35  # as a share of a large view's least area
_IMAGES_PER_CLUSTER = 16


@dataclass(frozen=True)
class LabelFreeSettings:
    """A method's own settings extend these."""

    small_views: int
    blend: float
    whitening: float
    solve_neck: bool
    probe: bool


Settings = TypeVar("Settings", bound=LabelFreeSettings)


class LabelFree(Method[Settings]):
    """A subclass gives `objective`. The saved model is the backbone with a freshly fitted neck."""

    labels_used = LabelUse.IGNORED
    presets = STRONG_PRESETS
    cache_share = 2 / 3  # the rest holds the images without augmentation
    large_views: ClassVar[int] = 2

    network: ViewNetwork

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> Defaults:
        require(
            request.given.get("sampler", "shuffled") in ("shuffled", "ordered"),
            "This method has no classes for a sampler to draw from. Leave out --sampler.",
        )
        has_norms = situation.embedder.has_batch_norm
        is_gentle = stays_near_start(situation)
        freeze_norms = has_norms and _start_suits(situation)
        rate = None
        # Other optimisers and backbones get the rate that they would with labels.
        if has_norms and request.resolve("optimizer") == "adamw" and "base_lr" not in request:
            rate = 3e-4 if is_gentle else 1e-3
        if is_gentle:
            _announce_gentle(request, situation, freeze_norms=freeze_norms, lr=rate)
        epochs = Defaults.epochs
        if is_gentle_without_norms(situation):  # it learns quickly, and then only drifts
            enough = math.ceil(_FEWEST_GENTLE_IMAGES / len(situation.catalog))
            epochs = min(epochs, max(_GENTLE_EPOCHS, enough))
        return Defaults(epochs=epochs, lr=rate, freeze_norms=freeze_norms)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.catalog = catalog = setup.catalog
        self.probes = settings.probe
        probed_classes = catalog.num_classes if settings.probe and _can_probe(catalog) else 0
        self.network = ViewNetwork(setup.embedder, probed_classes)
        spare_bytes = (1 - self.cache_share) * setup.cache_bytes
        self.plain_images = inference_images(catalog, setup.embedder.spec, spare_bytes)
        count = min(len(catalog), _WHITENING_IMAGES)
        self._sample = generator(self.seed, "sample").choice(len(catalog), count, False).tolist()
        self._small_size = self._find_small_size() if settings.small_views else None
        self._is_at_start = True
        self.collapse_monitor = CollapseMonitor(min(count, _MONITORED_IMAGES))
        self.starting_backbone = None
        if settings.blend:
            self.starting_backbone = copy.deepcopy(setup.embedder.backbone).requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return self.embedder.device

    def before_step(self, step: int) -> None:
        super().before_step(step)
        self._is_at_start = False

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        views = self.views(batch)
        indices = batch.indices[: len(self.sampler.places)]
        projections, logits, *cells = forward(*(view.images for view in views))
        loss, metrics = self.objective(indices, views, projections, cells)
        if self.network.probe is not None:
            labels = torch.from_numpy(self.catalog.labels.codes[indices]).to(logits.device).long()
            probed, top1, top5 = probe_loss(logits, labels)
            loss = loss + (probed - probed.detach())  # it trains, and stays out of the logged loss
            metrics |= {"probe_top1": top1, "probe_top5": top5}
        return loss, metrics

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and its metrics, from this rank's images and what `ViewNetwork` made of them."""
        raise NotImplementedError

    def views(self, batch: TrainingBatch) -> list[View]:
        """The large views, then the small. A batch's second half, if any, gives the second view."""
        places = self.sampler.places
        own = batch.pixels[: len(places)]
        partners = batch.pixels[len(batch.pixels) - len(places) :]
        large = self.setup.augmentation
        plans = [(large, self.embedder.spec.size)] * self.large_views
        if self._small_size is not None:
            least = large.min_area * _SMALL_AREAS
            small = dataclasses.replace(large, min_area=least, max_area=large.min_area)
            plans += [(small, self._small_size)] * self.settings.small_views
        key = self.seed, batch.position
        return [
            augment.view(partners if number == 1 else own, size, places, *key, number)
            for number, (augment, size) in enumerate(plans)
        ]

    def _find_small_size(self) -> Size:
        height, width = self.embedder.spec.size
        small = max(32, round(height * _SMALL_SIDE)), max(32, round(width * _SMALL_SIDE))
        return small if self.embedder.takes(small) else (height, width)

    @torch.no_grad()
    def whitened_rows(self) -> Tensor:
        """Fit the neck afresh, and return unit embeddings of this rank's share of all images."""
        embedder = self.embedder
        with self.in_bf16_if_training_is():
            features = embed_own_rows(embedder, self.plain_images, embedder.features)
        sample = self.sample_of(features)
        fit_neck(embedder.neck, sample, self.seed, self.settings.whitening, for_new_images=False)
        parts = (embedder.project(part.to(self.device)).cpu() for part in features.split(8192))
        return unit_rows(torch.cat(list(parts)))

    def sample_of(self, rows: Tensor) -> Tensor:
        """From this rank's share of a table over all images, the rows of a global sample."""
        sample = np.sort(self._sample)
        own = own_rows(len(self.catalog))
        sampled = rows[sample[(sample >= own.start) & (sample < own.stop)] - own.start]
        return Shares(len(sampled)).gather(sampled)

    @torch.no_grad()
    def finished_model(self) -> Embedder:
        if self._is_at_start and self.embedder.neck_has_trained:  # judge against the user's model
            return self.embedder
        model = copy.deepcopy(self.embedder)
        if self.starting_backbone is not None:
            blend_weights(model.backbone, self.starting_backbone, self.settings.blend)
        with self.in_bf16_if_training_is():
            features = embed_on_all_ranks(model, self.plain_images, model.features, self._sample)
        fit_neck(model.neck, features, self.seed, self.settings.whitening)
        if self.settings.solve_neck:
            whitened = model.project(features.to(self.device)).cpu()
            if (deviations := neighbor_deviations(features, whitened)) is not None:
                fit_neck(model.neck, features, self.seed, deviations=deviations)
        return model

    def health(self) -> Metrics:
        """Of the bare features: whitening and blending would hide a collapse."""
        embedder = self.embedder
        monitored = self._sample[:_MONITORED_IMAGES]
        features = embed_on_all_ranks(embedder, self.plain_images, embedder.features, monitored)
        metrics: Metrics = self.collapse_monitor(features)
        return metrics


def blend_weights(module: nn.Module, start: nn.Module, share: float) -> None:
    """Move a module's weights and statistics `share` of the way back to those of `start`."""
    starting = start.state_dict()
    for name, values in module.state_dict().items():
        # LoRA's update is a product whose other factor starts at zero, and so scales it exactly.
        if values.is_floating_point() and ".lora_A." not in name:
            values.lerp_(starting[name], share)


def view_targets(labels: Tensor, views: Sequence[View]) -> Tensor:
    """Each image's class, once for each of its views. A head ignores an image without one."""
    return labels.masked_fill(labels == MISSING, IGNORED_LABEL).repeat_interleave(len(views))


def resolve_label_free(
    request: Request, setup: Setup, group: type[Settings], **defaults: Any
) -> Settings:
    """A method's settings, from its own defaults and those that all of these methods share."""
    blend = 0.0
    if _start_suits(setup) and not setup.tuning.freeze_norms:
        blend = _BLEND if setup.embedder.has_batch_norm else _BLEND_WITHOUT_NORMS
    _announce_gentle(request, setup, blend=blend)
    shared = {
        "small_views": 0,
        "blend": blend,
        "solve_neck": has_telling_neighbors(setup) and "whitening" not in request,
        "rounds": math.ceil(setup.length.epochs),
        "projector_norm": "batch" if setup.embedder.has_batch_norm else "layer",
    }
    settings = request.resolve_group(group, **shared | defaults)
    require(
        not settings.probe or _can_probe(setup.catalog) or "validate" in request,
        f"--probe needs --validate, or from 2 to {_MOST_PROBED_CLASSES:,} labelled classes to "
        f"train on; there are {setup.catalog.num_classes:,}.",
    )
    return settings


def stays_near_start(situation: Situation) -> bool:
    """A few labels are memorised as soon as none, so they change nothing here."""
    catalog = situation.catalog
    labelled = 0 if situation.labels is LabelUse.IGNORED else catalog.labels.counts().sum()
    is_small = len(catalog) < SMALL_DATA
    return bool(is_small and situation.is_pretrained and labelled < len(catalog) / 2)


def is_gentle_without_norms(situation: Situation) -> bool:
    return _start_suits(situation) and not situation.embedder.has_batch_norm


def has_telling_neighbors(situation: Situation) -> bool:
    """In a small set, a ViT's mutual neighbours are mostly one thing. A ResNet's are not."""
    return is_gentle_without_norms(situation) and len(situation.catalog) >= FEWEST_FOR_NEIGHBORS


def expected_classes(situation: Situation) -> int:
    """Known classes show how many images one has, unless they are only a few examples of each."""
    catalog = situation.catalog
    known = np.median(catalog.labels.counts()) if situation.labels is LabelUse.PARTIAL else 0
    return max(2, round(len(catalog) / max(known, _IMAGES_PER_CLUSTER)))


def check_cluster_counts(counts: Sequence[int], images: int) -> None:
    require(
        all(2 <= count <= images for count in counts),
        f"Cannot make {','.join(map(str, counts))} clusters of {images:,} images. Give --clusters "
        f"from 2 to {images:,}; about {max(2, images // _IMAGES_PER_CLUSTER):,} would suit.",
    )


def _start_suits(situation: Situation) -> bool:
    """Pretrained statistics fit photos better than a small set's own do, but not drawings."""
    return stays_near_start(situation) and situation.preset != "drawings"


def _announce_gentle(request: Request, situation: Situation, **defaults: float | None) -> None:
    flags = [
        flag(name) if value is True else f"{flag(name)} {value:g}"
        for name, value in defaults.items()
        if value and name not in request
    ]
    if flags:
        images = len(situation.catalog)
        log.info(f"Chose {' '.join(flags)}: with {images:,} images it must stay near its start.")


def _can_probe(catalog: Catalog) -> bool:
    return 2 <= catalog.num_classes <= _MOST_PROBED_CLASSES
