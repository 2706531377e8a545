"""Prune, cluster and quantise a model, while it learns to give its original embeddings."""

import copy
import statistics
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.compression.channels import assign, widened
from nearkin.compression.codebooks import LLOYD_STEPS, Clustering, has_zeros
from nearkin.compression.equalizing import equalize_channels
from nearkin.compression.layers import choose_layers, plain_state_dict, prepare_layers
from nearkin.compression.moments import input_moments
from nearkin.compression.norms import recalibrating_norms
from nearkin.compression.pruning import cubic_sparsity, prune, prune_at_once
from nearkin.compression.quantization import add_input_range, calibrate_activations, round_weights
from nearkin.compression.sensitivity import output_sensitivities
from nearkin.embedding.catalogs import embed_on_all_ranks
from nearkin.embedding.loop import inference_images
from nearkin.losses.imitation import imitation_loss
from nearkin.methods.compress.budget import choose_within_budget
from nearkin.methods.compress.preparing import narrow_and_smooth
from nearkin.methods.compress.probe_images import ProbeImages
from nearkin.methods.compress.settings import Settings, Stages, as_entries
from nearkin.metrics.health import shared_neighbors
from nearkin.models.embedder import Embedder
from nearkin.progress import log, progress
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.method import Forward, Method, Metrics, TrainingBatch
from nearkin.training.optimizers import create_optimizer
from nearkin.training.setup import Defaults, LabelUse, Setup, Situation
from nearkin.training.state import adopt_leaders_state

_WATCHED_IMAGES = 64
_NEIGHBORS = 10
_PRUNINGS = 6
_PRUNING_SHARE = 0.6  # of its stage; the rest recovers
_RELATIVE_RATE = 0.006
_TRANSFORMER_SHARE = 0.1  # of that rate; at the whole of it, DINOv2's loss rises sixfold
_CENTROID_RATE = 0.1  # as a share of the weights' rate: a centroid moves many of them at once


class _Student(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.embedder(images),)


class Compress(Method[Settings]):
    """Each round is a stage. Batch norm stays frozen, so what trains is what is exported."""

    labels_used = LabelUse.IGNORED

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> Defaults:
        """Adam moves each weight by about the rate, and weights differ tenfold by backbone."""
        layers = choose_layers(situation.embedder).values()
        weights = (layer.get_parameter("weight").detach() for layer in layers)
        typical = statistics.median(float(weight.square().mean().sqrt()) for weight in weights)
        share = 1 if situation.embedder.adapter.patch_size is None else _TRANSFORMER_SHARE
        rate = float(f"{share * _RELATIVE_RATE * typical:.2g}")
        return Defaults(epochs=3.0, lr=rate, weight_decay=0.0, freeze_norms=True)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.stages = settings.stages.names
        self.rounds = len(self.stages)
        model = setup.embedder
        self.original = copy.deepcopy(model).requires_grad_(False)
        seen = setup.length.steps * setup.batches.images_per_step
        self.probe_images = images = ProbeImages(setup.catalog, model, self.seed, seen)
        narrow_and_smooth(model, settings, images)
        self.choices = settings.choices or choose_within_budget(
            model, self.original, settings, images
        )
        if settings.choices is None:
            self.measured_settings = {"layers": as_entries(self.choices)}
        self.network = _Student(model)
        self.is_narrowed = _count_weights(model) < _count_weights(self.original)
        self._has_begun = False
        order = generator(self.seed, "sample").permutation(len(setup.catalog))[-_WATCHED_IMAGES:]
        self._watched = inference_images(setup.catalog.take(order), model.spec)
        self._prepare_layers()

    def _prepare_layers(self) -> None:
        """Everything that a later stage trains must exist before the optimiser and DDP do."""
        stages = self.settings.stages
        self._layers = layers = prepare_layers(self.embedder, stages.skip)
        self.float_layers = [name for name in choose_layers(self.embedder) if name not in layers]
        for name in self.float_layers:
            self.embedder.get_submodule(name).requires_grad_(False)
        for name, layer in layers.items():
            add_input_range(layer)
            if values := self.choices[name].values:
                codebooks = len(layer.latent) if stages.per_channel else 1
                layer.compression.set_centroids(layer.latent.new_zeros(codebooks, values))

    def create_optimizers(self) -> list[Optimizer]:
        layers = self._layers.values()
        centroids = {p: None for layer in layers for p in layer.compression.parameters()}
        others = (p for p in self.network.parameters() if p not in centroids)
        optimizer = create_optimizer(self.setup.optimization, others)
        rate = _CENTROID_RATE * optimizer.defaults["lr"]
        optimizer.add_param_group({"params": list(centroids), "lr": rate})
        return [optimizer]

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        self.load_state_dict(saved, strict=False)  # the masks, and which stage each layer is at
        self._has_begun = True

    def before_round(self, number: int) -> Metrics:
        stage = self.stages[number]
        log.info(f"Stage {number + 1} of {self.rounds}: {stage}.")
        self._has_begun = True
        if number == 0 and self.settings.stages.compensate:
            self._prune_at_once()
        if stage == "clustered":
            self._cluster()
        elif stage == "int8":
            self._quantize()
        adopt_leaders_state(self.embedder)  # compensation amplifies differences in their rounding
        return {}

    def _moments(self) -> dict[str, Tensor]:
        if not self.settings.stages.compensate:
            return {}
        model = self.plain_model()
        layers = choose_layers(model, self.settings.stages.skip)
        return input_moments(model, layers, self.probe_images.for_moments())

    def _prune_at_once(self) -> None:
        if not any(choice.sparsity for choice in self.choices.values()):
            return
        moments = self._moments()
        model = self.plain_model()
        layers = choose_layers(model, self.settings.stages.skip)
        worths = output_sensitivities(model, layers, self.probe_images.for_gradients())
        with recalibrating_norms(self.embedder, self.probe_images.for_norms()):
            for name, layer in self._layers.items():
                if sparsity := self.choices[name].sparsity:
                    pattern = self.settings.stages.pattern if sparsity == 0.5 else "any"
                    prune_at_once(
                        name, layer, sparsity, pattern, moments.get(name), worths.get(name)
                    )

    def _cluster(self) -> None:
        stages = self.settings.stages
        images = self.probe_images.for_norms()
        if not stages.compensate:
            equalize_channels(self.embedder, images)
        moments = self._moments()
        clustering = Clustering(
            stages.cluster_start,
            LLOYD_STEPS,
            stages.per_channel,
            False,
            self.seed,
            stages.weight_bits,
        )
        with (
            recalibrating_norms(self.embedder, images),
            progress("Clustering", len(self._layers)) as advance,
        ):
            for name, layer in self._layers.items():
                values, sparsity = self.choices[name]
                if values:
                    keeps_zeros = bool(sparsity) and has_zeros(layer)
                    clustering.apply(name, layer, values, keeps_zeros, moments.get(name))
                advance()

    def _quantize(self) -> None:
        stages = self.settings.stages
        images = self.probe_images.for_norms()
        with recalibrating_norms(self.embedder, images):  # a centroid moves many weights alike
            for name, layer in self._layers.items():
                values, sparsity = self.choices[name]
                keeps_zeros = stages.preserve and bool(sparsity)
                keeps_clusters = stages.preserve and bool(values)
                round_weights(name, layer, keeps_zeros, keeps_clusters, stages.weight_bits)
            if not stages.compensate:
                calibrate_activations(self.embedder, [images])
        calibrate_activations(self.embedder, [images])

    def before_step(self, step: int) -> None:
        self.eval()
        for layer in self._layers.values():  # a rounded centroid could only move in harmful jumps
            layer.compression.requires_grad_(not layer.compression.int_limit)
        stages = self.settings.stages
        if stages.sparsity and not stages.compensate:
            self._prune_gradually(step, stages)

    def _prune_gradually(self, step: int, stages: Stages) -> None:
        length = int(_PRUNING_SHARE * self.round_ends[0])
        count = _PRUNINGS if stages.pattern == "any" else 1
        # In a very short stage several prunings fall on one step, and the last of them counts.
        due = {length * number // count: number + 1 for number in range(count)}
        if step in due:
            sparsity = cubic_sparsity(due[step], count, stages.sparsity)
            with recalibrating_norms(self.embedder, self.probe_images.for_norms()):
                prune(self.embedder, sparsity, pattern=stages.pattern, skip=stages.skip)

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        images = self.augmented(batch)
        (embeddings,) = forward(images)
        with torch.no_grad():
            targets = self.original(images) if len(images) else embeddings
        return imitation_loss(embeddings, targets, self.sampler.batch_size), {}

    def plain_model(self) -> Embedder:
        """The compressed weights, as floats in an ordinary model without the removed channels."""
        model = copy.deepcopy(self.original)
        assign(model, plain_state_dict(self.embedder))
        return model

    def finished_model(self) -> Embedder:
        """The same in the original's architecture, where removed channels are zero."""
        model = copy.deepcopy(self.original)
        if self._has_begun:
            model.load_state_dict(widened(plain_state_dict(self.embedder), model.state_dict()))
        return model

    def health(self) -> Metrics:
        """How near the embeddings of some training images are to the original's. Collective."""
        ours = theirs = self._original_embeddings
        if self._has_begun:
            ours = embed_on_all_ranks(self.embedder, self._watched)
        count = min(_NEIGHBORS, len(ours) - 1)
        return {
            "cosine_to_original": float((ours * theirs).sum(1).mean()),
            "neighbors_kept": shared_neighbors(*(nearest_others(v, count) for v in (theirs, ours))),
        }

    @cached_property
    def _original_embeddings(self) -> Tensor:
        return embed_on_all_ranks(self.original, self._watched)


def _count_weights(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())
