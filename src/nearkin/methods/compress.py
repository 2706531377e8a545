"""Prune, cluster and quantise a model, while it learns to give its original embeddings."""

import copy
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.compression.codebooks import MOST_CLUSTERS, cluster_weights
from nearkin.compression.equalizing import equalize_channels
from nearkin.compression.layers import (
    choose_layers,
    plain_state_dict,
    prepare_layers,
)
from nearkin.compression.norms import recalibrating_norms
from nearkin.compression.pruning import cubic_sparsity, prune
from nearkin.compression.quantization import add_input_range, calibrate_activations, quantize
from nearkin.data.images.resizing import Pixels
from nearkin.data.transforms.augment import as_float
from nearkin.distributed.collectives import sum_of_losses
from nearkin.errors import require
from nearkin.inference.embedding import embed_on_all_ranks, inference_images
from nearkin.metrics.health import nearest_others, shared_neighbors
from nearkin.models.embedder import Embedder, ImageModel
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.method import Batch, Forward, Method, Metrics
from nearkin.training.optimizers import create_optimizer
from nearkin.training.setup import LabelUse, Setup, Situation

_SAMPLED_IMAGES = 1024
_CALIBRATION_IMAGES = 128
_NEIGHBORS = 10
_PRUNINGS = 6
_PRUNING_SHARE = 0.6  # of its stage; the rest recovers
_RELATIVE_RATE = 0.006
_LLOYD_STEPS = 20
_CENTROID_RATE = 0.1  # as a share of the weights' rate: a centroid moves many of them at once


class _Student(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.embedder(images),)


@dataclass(frozen=True)
class Settings:
    sparsity: float
    pattern: str
    clusters: tuple[int, ...]
    per_channel: bool
    cluster_start: str
    weight_bits: int
    preserve: bool
    skip: tuple[str, ...]

    @property
    def codebook_size(self) -> int:
        return self.clusters[0]

    @property
    def stage_names(self) -> list[str]:
        """Each takes an equal share of the steps."""
        wanted = {"pruned": self.sparsity, "clustered": self.codebook_size, "int8": True}
        return [name for name, is_wanted in wanted.items() if is_wanted]


class Compress(Method[Settings]):
    """Each round is a stage. Batch norm stays frozen, so what trains is what is exported."""

    labels_used = LabelUse.IGNORED

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> dict[str, Any]:
        """Adam moves each weight by about the rate, and weights differ tenfold by backbone."""
        layers = choose_layers(situation.embedder).values()
        weights = (layer.get_parameter("weight").detach() for layer in layers)
        typical = statistics.median(float(weight.square().mean().sqrt()) for weight in weights)
        return {"lr": float(f"{_RELATIVE_RATE * typical:.2g}")}

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        settings = request.resolve_group(Settings)
        fewest = 3 if settings.sparsity else 2
        reason = " Pruning takes one for zero, and one on each side." if settings.sparsity else ""
        size = settings.codebook_size
        require(
            len(settings.clusters) == 1 and (size == 0 or fewest <= size <= MOST_CLUSTERS),
            f"--clusters must be one number from {fewest} to {MOST_CLUSTERS:,}, or 0 for no "
            f"clustering.{reason}",
        )
        require(
            settings.pattern == "any" or settings.sparsity == 0.5,
            "--pattern 2:4 prunes half of the weights. Give --sparsity 0.5 with it.",
        )
        stages = len(settings.stage_names)
        require(
            setup.length.steps >= stages,
            f"{stages} stages need at least as many steps. Raise --steps or --epochs.",
        )
        return settings

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.stages = settings.stage_names
        self.rounds = len(self.stages)
        self.original = copy.deepcopy(setup.embedder).requires_grad_(False)
        self.network = _Student(setup.embedder)
        order = generator(self.seed, "sample").permutation(len(setup.catalog))[:_SAMPLED_IMAGES]
        self._sample = inference_images(setup.catalog.take(order), setup.embedder.spec)
        self._prepare_layers()

    def _prepare_layers(self) -> None:
        """Everything that a later stage trains must exist before the optimiser and DDP do."""
        settings = self.settings
        layers = prepare_layers(self.embedder, settings.skip)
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

    @cached_property
    def calibration_pixels(self) -> Pixels:
        """The same images on every rank."""
        return self._sample.read_or_replace(range(min(_CALIBRATION_IMAGES, len(self._sample))))[1]

    def _calibration_images(self) -> Tensor:
        return as_float(torch.from_numpy(self.calibration_pixels).to(self.embedder.device))

    def create_optimizers(self) -> list[Optimizer]:
        centroids = {p: None for layer in self._layers for p in layer.compression.parameters()}
        others = (p for p in self.network.parameters() if p not in centroids)
        optimizer = create_optimizer(self.setup.optimization, others)
        rate = _CENTROID_RATE * optimizer.defaults["lr"]
        optimizer.add_param_group({"params": list(centroids), "lr": rate})
        return [optimizer]

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        self.load_state_dict(saved, strict=False)  # the masks, and which stage each layer is at

    def before_round(self, number: int) -> Metrics:
        model = self.embedder
        images = self._calibration_images()
        stage = self.stages[number]
        log.info(f"Stage {number + 1} of {self.rounds}: {stage}.")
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
        settings = self.settings
        cluster_weights(
            self.embedder,
            settings.codebook_size,
            start=settings.cluster_start,
            lloyd_steps=_LLOYD_STEPS,
            per_channel=settings.per_channel,
            preserve_sparsity=bool(settings.sparsity),
            skip=settings.skip,
            seed=self.seed,
        )

    def _quantize(self, images: Tensor) -> None:
        settings = self.settings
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
        settings = self.settings
        length = int(_PRUNING_SHARE * self.round_ends[0])
        count = _PRUNINGS if settings.pattern == "any" else 1
        # In a very short stage several prunings fall on one step, and the last of them counts.
        due = {length * number // count: number + 1 for number in range(count)}
        if settings.sparsity and step in due:
            sparsity = cubic_sparsity(due[step], count, settings.sparsity)
            with recalibrating_norms(self.embedder, self._calibration_images()):
                prune(self.embedder, sparsity, pattern=settings.pattern, skip=settings.skip)

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        images = self.augmented(batch)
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

    def health(self) -> Metrics:
        return self.agreement_of(self.embedder)

    def agreement_of(self, model: ImageModel) -> Metrics:
        """How near a model's embeddings of a sample are to the original's. Collective."""
        ours = embed_on_all_ranks(model, self._sample)
        theirs = self._original_embeddings
        count = min(_NEIGHBORS, len(ours) - 1)
        return {
            "cosine_to_original": float((ours * theirs).sum(1).mean()),
            "neighbors_kept": shared_neighbors(*(nearest_others(v, count) for v in (theirs, ours))),
        }

    @cached_property
    def _original_embeddings(self) -> Tensor:
        return embed_on_all_ranks(self.original, self._sample)
