"""Prune, cluster and quantise a model, while it learns to give its original embeddings."""

import copy
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.compression.codebooks import cluster_weights
from nearkin.compression.equalizing import equalize_channels
from nearkin.compression.layers import (
    choose_layers,
    plain_state_dict,
    prepare_layers,
)
from nearkin.compression.norms import recalibrating_norms
from nearkin.compression.pruning import cubic_sparsity, prune
from nearkin.compression.quantization import add_input_range, calibrate_activations, quantize
from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import Pixels
from nearkin.data.transforms.augment import as_float
from nearkin.distributed.collectives import sum_of_losses
from nearkin.errors import require
from nearkin.inference.passes import embed_on_all_ranks, inference_images
from nearkin.methods import components
from nearkin.metrics.health import nearest_others, shared_neighbors
from nearkin.models.embedder import Embedder, ImageModel
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.settings.compress import CompressSettings
from nearkin.training.method import Batch, Figures, Forward, Method, round_ends

_WATCHED_IMAGES, _CALIBRATION_IMAGES, _NEIGHBORS = 1024, 128, 10
_PRUNINGS, _PRUNING_SHARE = 6, 0.6  # the rest of the stage recovers
_LLOYD_STEPS = 20
_CENTROID_RATE = 0.1  # as a share of the weights' rate: a centroid moves many of them at once


class _Student(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.embedder(images),)


class Compress(Method):
    """Each round is a stage. Batch norm stays frozen, so what trains is what is exported."""

    network: _Student
    is_staged = True

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: CompressSettings, cache_bytes: float
    ) -> None:
        super().__init__()
        self._settings, self.tables = settings, {}
        self.original = copy.deepcopy(embedder).requires_grad_(False)
        self.network = _Student(embedder)
        self.sampler = components.create_sampler(settings, catalog)
        self._stage_ends = round_ends(settings, self.sampler)
        require(
            len(self._stage_ends) == settings.rounds,
            f"{settings.rounds} stages need at least as many steps. Raise --steps or --epochs.",
        )
        self._augment = components.create_augmentation(settings)
        size = self._augment.source_size(embedder.spec.size)
        self.images = components.create_images(catalog, size, cache_bytes)
        order = generator(settings.seed, "sample").permutation(len(catalog))[:_WATCHED_IMAGES]
        self._watched = inference_images(catalog.take(order), embedder.spec)
        self._prepare_layers()

    def _prepare_layers(self) -> None:
        """Everything that a later stage trains must exist before the optimiser and DDP do."""
        settings, layers = self._settings, prepare_layers(self.embedder, self._settings.skip)
        self._layers = list(layers.values())
        self.float_layers = [name for name in choose_layers(self.embedder) if name not in layers]
        for name in self.float_layers:
            self.embedder.get_submodule(name).requires_grad_(False)
        for layer in layers.values():
            add_input_range(layer)
            if settings.codebook_size:
                codebooks = len(layer.latent) if settings.per_channel else 1
                shape = codebooks, settings.codebook_size
                layer.compression.set_centroids(layer.latent.new_zeros(shape))

    @property
    def embedder(self) -> Embedder:
        return self.network.embedder

    @cached_property
    def calibration_pixels(self) -> Pixels:
        """The same images on every rank."""
        return self._watched.read_or_replace(range(min(_CALIBRATION_IMAGES, len(self._watched))))[1]

    def _calibration_images(self) -> Tensor:
        return as_float(torch.from_numpy(self.calibration_pixels).to(self.embedder.device))

    def create_optimizers(self) -> list[Optimizer]:
        centroids = {p: None for layer in self._layers for p in layer.compression.parameters()}
        others = (p for p in self.network.parameters() if p not in centroids)
        optimizer = components.create_optimizer(self._settings, others)
        rate = _CENTROID_RATE * optimizer.defaults["lr"]
        optimizer.add_param_group({"params": list(centroids), "lr": rate})
        return [optimizer]

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        self.load_state_dict(saved, strict=False)  # the masks, and which stage each layer is at

    def before_round(self, number: int) -> Figures:
        settings, model, images = self._settings, self.embedder, self._calibration_images()
        stage = settings.stage_names[number]
        log.info(f"Stage {number + 1} of {settings.rounds}: {stage}.")
        if stage == "clustered":
            equalize_channels(model, images)
            with recalibrating_norms(model, images):
                self._cluster()
        elif stage == "int8":
            with recalibrating_norms(model, images):  # rounding a centroid moves many weights alike
                self._quantize(images)
            calibrate_activations(model, [images])
        return {}

    def _cluster(self) -> None:
        settings = self._settings
        cluster_weights(
            self.embedder,
            settings.codebook_size,
            start=settings.cluster_start,
            lloyd_steps=_LLOYD_STEPS,
            per_channel=settings.per_channel,
            preserve_sparsity=bool(settings.sparsity),
            skip=settings.skip,
            seed=settings.seed,
        )

    def _quantize(self, images: Tensor) -> None:
        settings = self._settings
        quantize(
            self.embedder,
            [images],
            preserve_sparsity=settings.preserve and bool(settings.sparsity),
            preserve_clusters=settings.preserve and bool(settings.codebook_size),
            weight_bits=settings.weight_bits,
            skip=settings.skip,
        )

    def before_step(self, step: int) -> None:
        self.eval()
        for layer in self._layers:  # a rounded centroid could only move in jumps, which do harm
            layer.compression.requires_grad_(not layer.compression.int_limit)
        settings, length = self._settings, int(_PRUNING_SHARE * self._stage_ends[0])
        count = _PRUNINGS if settings.pattern == "any" else 1
        # In a very short stage several prunings fall on one step, and the last of them counts.
        due = {length * number // count: number + 1 for number in range(count)}
        if settings.sparsity and step in due:
            sparsity = cubic_sparsity(due[step], count, settings.sparsity)
            with recalibrating_norms(self.embedder, self._calibration_images()):
                prune(self.embedder, sparsity, pattern=settings.pattern, skip=settings.skip)

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        size, key = self.embedder.spec.size, (self._settings.seed, batch.position)
        images = self._augment(batch.pixels, size, self.sampler.places, *key)
        (embeddings,) = forward(images)
        with torch.no_grad():
            targets = self.original(images) if len(images) else embeddings
        # Half the squared distance between unit vectors is 1 − cosine.
        total = sum_of_losses((embeddings - targets).square().sum()) / 2
        return total / self.sampler.batch_size, {}

    def finished_model(self) -> Embedder:
        """The compressed weights, as floats in an ordinary model."""
        model = copy.deepcopy(self.original)
        model.load_state_dict(plain_state_dict(self.embedder))
        return model

    def health(self) -> Figures:
        return self.agreement_of(self.embedder)

    def agreement_of(self, model: ImageModel) -> Figures:
        """How near a model's embeddings of a sample are to the original's. Collective."""
        ours, theirs = embed_on_all_ranks(model, self._watched), self._original_embeddings
        count = min(_NEIGHBORS, len(ours) - 1)
        return {
            "cosine_to_original": float((ours * theirs).sum(1).mean()),
            "neighbors_kept": shared_neighbors(*(nearest_others(v, count) for v in (theirs, ours))),
        }

    @cached_property
    def _original_embeddings(self) -> Tensor:
        return embed_on_all_ranks(self.original, self._watched)
