"""Training on labels: the margin softmax, with an optional pair loss beside it."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.catalog import Catalog
from nearkin.embedding.catalogs import embed_on_all_ranks
from nearkin.embedding.loop import inference_images
from nearkin.kernels.tiles import sums_by_label, unit_rows
from nearkin.models.embedder import Embedder
from nearkin.models.whitening import fit_neck, reset_norms
from nearkin.settings.groups import Head
from nearkin.settings.request import Request
from nearkin.training.heads import create_head, head_tables, resolve_head, start_centers
from nearkin.training.method import Forward, Method, TrainingBatch
from nearkin.training.neck_samples import class_deviations, sample_by_class
from nearkin.training.optimizers import create_row_optimizer
from nearkin.training.pair_losses import Pairs, create_pair_loss, resolve_pairs
from nearkin.training.setup import Defaults, LabelUse, Setup, Situation

_MOSTLY_LABELLED = 0.8
SAMPLED_IMAGES = 2048  # embedded to fit the neck and start the centres
IMAGES_PER_CENTER = 8  # enough, where the neck has trained already


@dataclass(frozen=True)
class Settings:
    head: Head
    pairs: Pairs | None
    shrinkage: float
    solve_neck: bool


class _Network(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with self.embedder.backbone_gradients():
            pooled = self.embedder.features(images)
        return pooled, self.embedder.project(pooled)


class Supervised(Method[Settings]):
    labels_used = LabelUse.REQUIRED

    @classmethod
    def reason_to_choose(cls, catalog: Catalog) -> str | None:
        share = catalog.labels.counts().sum() / len(catalog)
        if catalog.num_classes < 2 or share < _MOSTLY_LABELLED:
            return None
        return f"{share:.0%} of the images have a label"

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> Defaults:
        has_pairs = request.resolve("pair_loss") != "none"
        return Defaults(sampler="identity" if has_pairs else "shuffled")

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        head = resolve_head(request, setup, setup.catalog.num_classes, starts_random=True)
        pairs = resolve_pairs(request)
        return Settings(head, pairs, request.resolve("shrinkage"), request.resolve("solve_neck"))

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.network = _Network(setup.embedder)
        if settings.pairs is not None:
            self.pair_loss = create_pair_loss(settings.pairs, self.seed)
        self.head = create_head(setup, settings.head, setup.catalog.num_classes)
        self.tables.update(head_tables(self.head))
        self.finishes_slowly = settings.solve_neck
        self._finished: list[Embedder] = []  # this step's; a list keeps it out of `state_dict`

    @property
    def class_names(self) -> Iterable[str]:
        return self.setup.catalog.labels.names

    def create_optimizers(self) -> list[Optimizer]:
        centers = self.head.parameters()
        of_centers = create_row_optimizer(self.setup.optimization, self.settings.head, centers)
        return [*super().create_optimizers(), of_centers]

    @torch.no_grad()
    def initialize(self) -> None:
        """Start the neck and the centres from what the backbone already knows."""
        self._finished.append(self.embedder)
        if not self.setup.is_pretrained:
            return
        if self.embedder.neck_has_trained:
            sample, features = self._embed_sample(IMAGES_PER_CENTER * self.head.num_classes)
        else:
            sample, features = self._embed_sample()
            self._fit_neck(self.embedder.neck, sample, features, standardise=True)
        if sample.num_classes == self.head.num_classes:
            units = unit_rows(self.embedder.project(features.to(self.embedder.device))).cpu()
            sums = sums_by_label(units, torch.tensor(sample.labels.codes), sample.num_classes)
            start_centers(self.head, unit_rows(sums))

    def before_step(self, step: int) -> None:
        super().before_step(step)
        self._finished.clear()

    def finished_model(self) -> Embedder:
        """A trained neck keeps what tells the training classes apart, and little else."""
        if not self.settings.solve_neck:
            return self.embedder
        if not self._finished:
            model = copy.deepcopy(self.embedder).eval()
            reset_norms(model.neck)
            self._fit_neck(model.neck, *self._embed_sample(), standardise=False)
            self._finished.append(model)
        return self._finished[0]

    def _embed_sample(self, wanted: int = SAMPLED_IMAGES) -> tuple[Catalog, Tensor]:
        count = min(wanted, SAMPLED_IMAGES if self.crops is None else SAMPLED_IMAGES // 2)
        sample = self.with_varied_copies(sample_by_class(self.setup.catalog, count, self.seed))
        images = inference_images(sample, self.embedder.spec)
        # A solved neck embeds the sample again and again, so only there does the speed matter.
        with self.in_bf16_if_training_is() if self.settings.solve_neck else nullcontext():
            return sample, embed_on_all_ranks(self.embedder, images, self.embedder.features)

    def _fit_neck(
        self, neck: nn.Sequential, sample: Catalog, features: Tensor, standardise: bool
    ) -> None:
        fit_neck(
            neck,
            features,
            self.seed,
            standardise=standardise,
            deviations=class_deviations(features, sample.labels.codes),
            shrinkage=self.settings.shrinkage,
        )

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        codes = self.setup.catalog.labels.codes[batch.indices]
        labels = torch.from_numpy(codes)  # the head chooses its classes on the host
        pooled, embeddings = forward(self.augmented(batch))
        loss = self.head(embeddings, labels)
        metrics = {"top1": self.head.top1, "top5": self.head.top5}
        if (pairs := self.settings.pairs) is not None:
            points = pooled if pairs.pair_input == "pooled" else embeddings
            metrics["pair_loss"] = self.pair_loss(points, labels)
            loss = loss + pairs.pair_weight * metrics["pair_loss"]
        return loss, metrics
