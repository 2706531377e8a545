"""Train a small model to give a teacher's embeddings of the same views."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import STRONG_PRESETS, Augmentation
from nearkin.distributed.collectives import Shares
from nearkin.embedding.catalogs import embed_on_all_ranks
from nearkin.embedding.loop import inference_images
from nearkin.kernels.copying import upload
from nearkin.losses.imitation import cell_loss, gallery_loss, imitation_loss
from nearkin.models.embedder import Embedder
from nearkin.models.teachers import Targets, Teachers, largest, on_grid, resized
from nearkin.models.whitening import regress_neck, reset_norms, turn_neck
from nearkin.progress import progress
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.settings.train import SHRINKAGE
from nearkin.training.method import Forward, Method, TrainingBatch
from nearkin.training.neck_samples import class_deviations, sample_by_class
from nearkin.training.setup import Defaults, LabelUse, Setup, Situation

_SAMPLED_IMAGES = 2048  # embedded to fit the neck
_RATE_WITH_BATCH_NORM = 4e-3  # twice that of `train`: a student has further to go
_FAITHFUL = 0.9  # a cosine to the teacher; below it, labels make the better neck
_MOST_BLENDED = 0.5  # so that a view keeps its own image's label


@dataclass(frozen=True)
class Settings:
    """`teacher_views` is None if every step has new views."""

    teachers: Teachers
    teacher_views: int | None
    label_weight: float
    cell_weight: float
    mixup: float
    solve_neck: bool


class _Student(nn.Module):
    """Given the `channels` of the teachers' feature maps, it also predicts those."""

    def __init__(self, embedder: Embedder, channels: int) -> None:
        super().__init__()
        self.embedder = embedder
        self.predictor = None
        if channels:
            self.predictor = nn.Conv2d(sum(embedder.map_widths()), channels, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.predictor is None:
            with self.embedder.backbone_gradients():
                pooled = self.embedder.features(images)
            return (self._embeddings(pooled),)
        with self.embedder.backbone_gradients():
            pooled, maps = self.embedder.features_and_maps(images)
        cells = torch.cat([on_grid(each) for each in maps], dim=1)
        return self._embeddings(pooled), self.predictor(cells)

    def _embeddings(self, pooled: Tensor) -> Tensor:
        return nn.functional.normalize(self.embedder.project(pooled))


class Distill(Method[Settings]):
    """With `teacher_views`, the batches of that many epochs are replayed, views and all.

    The teachers' targets are then kept by position. A resumed run computes them again.
    """

    labels_used = LabelUse.OPTIONAL
    presets: ClassVar[Mapping[str, Augmentation]] = STRONG_PRESETS

    @classmethod
    def defaults(cls, request: Request, situation: Situation) -> Defaults:
        is_faster = request.resolve("optimizer") == "adamw" and situation.embedder.has_batch_norm
        return Defaults(epochs=30.0, lr=_RATE_WITH_BATCH_NORM if is_faster else None)

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        channels = sum(settings.teachers.channels) if settings.cell_weight else 0
        self.network = _Student(setup.embedder, channels)
        setup.embedder.neck[-1].requires_grad_(True)  # a teacher's mean need not be the origin
        self._targets: dict[int, Targets] = {}
        self._positions = setup.length.steps * setup.batches.accumulate
        self._period = self._positions
        if settings.teacher_views is not None:
            self._period = settings.teacher_views * self.sampler.batches_per_epoch
        images = min(_SAMPLED_IMAGES, len(setup.catalog))
        batches = min(self._positions, max(1, images // self.sampler.batch_size))
        self._sample = [self.images_for(position) for position in range(batches)]
        self.finishes_slowly = settings.solve_neck

    @property
    def view_size(self) -> Size:
        return largest([self.embedder.spec.size, self.settings.teachers.size])

    def images_for(self, position: int) -> list[int]:
        """With mixup, the next batch's images follow, to be blended into this one's."""
        position %= self._period
        indices = super().images_for(position)
        return indices + super().images_for(position + 1) if self.settings.mixup else indices

    def initialize(self) -> None:
        if self.setup.is_pretrained and not self.embedder.neck_has_trained:
            regress_neck(self.embedder.neck, *self._sampled_lessons(self.embedder))

    @torch.no_grad()
    def finished_model(self) -> Embedder:
        """On a small set, a solved neck suits new identities better than a trained one."""
        if not self.settings.solve_neck:
            return self.embedder
        model = copy.deepcopy(self.embedder)
        reset_norms(model.neck)
        features, targets = self._sampled_lessons(model)
        regress_neck(model.neck, features, targets)
        imitations = model.project(features.to(model.device)).cpu()
        is_faithful = nn.functional.cosine_similarity(imitations, targets).mean() >= _FAITHFUL
        if not is_faithful and (deviations := self._class_deviations(model)) is not None:
            turn_neck(model.neck, features, targets, deviations, SHRINKAGE)
        return model

    def _class_deviations(self, model: Embedder) -> Tensor | None:
        if not self.settings.label_weight:
            return None
        sample = sample_by_class(self.setup.catalog, _SAMPLED_IMAGES, self.seed)
        features = embed_on_all_ranks(model, inference_images(sample, model.spec), model.features)
        return class_deviations(features, sample.labels.codes)

    @torch.no_grad()
    def _sampled_lessons(self, model: Embedder) -> tuple[Tensor, Tensor]:
        """The features and the targets of the first batches, from all ranks."""
        model.eval()
        features = [torch.empty(0, model.width)]
        targets = [torch.empty(0, model.dim)]
        with progress("Fitting the neck", len(self._sample)) as advance:
            for position, indices in enumerate(self._sample):
                views, wanted = self._lesson(self.load(position, indices))
                self._targets[position] = wanted.to("cpu")  # they will be needed again
                if len(views):
                    features.append(model.features(views).cpu())
                    targets.append(wanted.embeddings.cpu())
                advance()
        shares = Shares(sum(map(len, features)))
        return shares.gather(torch.cat(features)), shares.gather(torch.cat(targets))

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        views, targets = self._lesson(batch)
        embeddings, *cells = forward(views)
        batch_size = self.sampler.batch_size
        loss = imitation_loss(embeddings, targets.embeddings, batch_size)
        metrics = {"cosine_to_teacher": 1 - loss}
        if cells:
            metrics["cell_loss"] = cell_loss(cells[0], targets.cells, batch_size)
            loss = loss + self.settings.cell_weight * metrics["cell_loss"]
        if self.settings.label_weight:
            codes = self.setup.catalog.labels.codes[batch.indices[: len(views)]]
            labels = torch.from_numpy(codes).to(views.device)
            metrics["label_loss"] = gallery_loss(embeddings, targets.embeddings, labels)
            loss = loss + self.settings.label_weight * metrics["label_loss"]
        return loss, metrics

    def _lesson(self, batch: TrainingBatch) -> tuple[Tensor, Targets]:
        """The student's views of a batch, and what the teachers make of them."""
        teachers = self.settings.teachers
        replay, position = divmod(batch.position, self._period)
        views = self._views(batch._replace(position=position))
        targets = self._targets.pop(position, None)
        if targets is None:
            in_bf16 = self.setup.updates.precision == "bf16"  # far finer than a student's errors
            targets = teachers.embed(views, self.settings.cell_weight > 0, in_bf16)
        is_replayed = batch.position + self._period < self._positions
        if is_replayed or (self.settings.solve_neck and position < len(self._sample)):
            self._targets[position] = targets.to("cpu")
        targets = targets.to(views.device)
        if replay % 2 and teachers.know_mirror_images:  # twice the views, at no cost
            views = views.flip(3)
            targets = teachers.of_mirror_images(targets)
        return resized(views, self.embedder.spec.size), targets

    def _views(self, batch: TrainingBatch) -> Tensor:
        """A blend shows the teacher's answer between the things that the data holds."""
        if not self.settings.mixup:
            return self.augmented(batch)
        places = self.sampler.places
        views = self.augmented(batch._replace(pixels=batch.pixels[: len(places)]))
        key = (self.seed, batch.position, "mixup")
        others = self.setup.augmentation(batch.pixels[len(places) :], self.view_size, places, *key)
        chances, shares = generator(*key).random((2, self.sampler.batch_size))[:, places]
        shares = _MOST_BLENDED * shares * (chances < self.settings.mixup)
        weights = upload(torch.from_numpy(shares).float(), views.device)
        return views.lerp(others, weights[:, None, None, None])
