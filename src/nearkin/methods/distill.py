"""Train a small model to give a teacher's embeddings of the same views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from nearkin.data.images.resizing import Size
from nearkin.data.transforms.augment import STRONG_PRESETS, Augmentation
from nearkin.distributed.collectives import Shares
from nearkin.losses.imitation import gallery_loss, imitation_loss
from nearkin.models.embedder import Embedder
from nearkin.models.teachers import Teachers, largest, resized
from nearkin.models.whitening import regress_neck
from nearkin.progress import progress
from nearkin.training.method import Batch, Forward, Method
from nearkin.training.setup import LabelUse, Setup

_SAMPLED_IMAGES = 2048  # embedded to fit the neck


@dataclass(frozen=True)
class Settings:
    """`teacher_views` is None if every step has new views."""

    teachers: Teachers
    teacher_views: int | None
    label_weight: float


class _Student(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: Tensor) -> tuple[Tensor]:
        with self.embedder.backbone_gradients():
            pooled = self.embedder.features(images)
        return (nn.functional.normalize(self.embedder.project(pooled)),)


class Distill(Method[Settings]):
    """With `teacher_views`, the batches of that many epochs are replayed, views and all.

    The teacher's embeddings are then kept by position. A resumed run computes them again.
    """

    labels_used = LabelUse.OPTIONAL
    presets: ClassVar[Mapping[str, Augmentation]] = STRONG_PRESETS

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.network = _Student(setup.embedder)
        setup.embedder.neck[-1].requires_grad_(True)  # a teacher's mean need not be the origin
        self._targets: dict[int, Tensor] = {}
        self._positions = setup.length.steps * setup.batches.accumulate
        self._period = self._positions
        if settings.teacher_views is not None:
            self._period = settings.teacher_views * self.sampler.batches_per_epoch

    @property
    def view_size(self) -> Size:
        return largest([self.embedder.spec.size, self.settings.teachers.size])

    def images_for(self, position: int) -> list[int]:
        return super().images_for(position % self._period)

    @torch.no_grad()
    def initialize(self) -> None:
        """Start the neck as the best linear map from the backbone's features to the targets."""
        if not self.setup.is_pretrained or self.embedder.neck_has_trained:
            return
        images = min(_SAMPLED_IMAGES, len(self.setup.catalog))
        count = min(self._positions, max(1, images // self.sampler.batch_size))
        self.embedder.eval()
        features = [torch.empty(0, self.embedder.width)]
        targets = [torch.empty(0, self.embedder.dim)]
        with progress("Fitting the neck", count) as advance:
            for position in range(count):
                batch = self.load(position, self.images_for(position))
                views, wanted = self._lesson(batch)
                self._targets[position] = wanted.cpu()  # the first steps need them again
                if len(views):
                    features.append(self.embedder.features(views).cpu())
                    targets.append(wanted.cpu())
                advance()
        shares = Shares(sum(map(len, features)))
        regress_neck(
            self.embedder.neck, *(shares.gather(torch.cat(x)) for x in (features, targets))
        )

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        views, targets = self._lesson(batch)
        (embeddings,) = forward(views)
        loss = imitation_loss(embeddings, targets, self.sampler.batch_size)
        metrics = {"cosine_to_teacher": 1 - loss}
        if self.settings.label_weight:
            codes = self.setup.catalog.labels.codes[batch.indices]
            labels = torch.from_numpy(codes).to(targets.device)
            metrics["label_loss"] = gallery_loss(embeddings, targets, labels)
            loss = loss + self.settings.label_weight * metrics["label_loss"]
        return loss, metrics

    def _lesson(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The student's views of a batch, and the teachers' embeddings of them."""
        teachers = self.settings.teachers
        replay, position = divmod(batch.position, self._period)
        views = self.augmented(batch._replace(position=position))
        targets = self._targets.pop(position, None)
        if targets is None:
            targets = teachers.embed(views)
        if batch.position + self._period < self._positions:
            self._targets[position] = targets.cpu()
        targets = targets.to(views.device)
        if replay % 2 and teachers.know_mirror_images:  # twice the views, at no cost
            views = views.flip(3)
            targets = teachers.of_mirror_images(targets)
        return resized(views, self.embedder.spec.size), targets
