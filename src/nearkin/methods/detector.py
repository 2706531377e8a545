"""Training a detector. It sees where the things are, and never which they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from nearkin.data.frames import Boxes, Frames
from nearkin.data.transforms.augment import Augmentation
from nearkin.detection.framing import Framing
from nearkin.detection.scenes import Scene, Scenes
from nearkin.distributed.collectives import all_sum, sum_of_losses
from nearkin.kernels.copying import upload, upload_batch
from nearkin.losses.boxes import box_losses
from nearkin.models.detector import DetectorNetwork, cell_centres
from nearkin.seeds import derive_seed, generator
from nearkin.training.method import Forward, Method, TrainingBatch
from nearkin.training.optimizers import create_optimizer
from nearkin.training.setup import LabelUse, Setup

PRESET = "photos"

_BOX_WEIGHT = 2


@dataclass(frozen=True)
class Settings:
    """Attributes:
    held_out: the frames that choose the threshold, and give the verdict.
    collages: the share of views that are things pasted on clutter.
    backbone_rate: as a share of the head's.
    earlier: the weights of a detector to start from.
    """

    training: Frames
    held_out: Frames | None
    framing: Framing
    collages: float
    backbone_rate: float
    earlier: Mapping[str, Tensor] | None


class DetectorTraining(Method[Settings]):
    labels_used = LabelUse.IGNORED
    # Colours alone, since `Scenes` moves the boxes with the pixels.
    presets: ClassVar = {PRESET: Augmentation(jitter=0.4, greyscale=0.05)}
    cache_share = 0.0

    network: DetectorNetwork

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        torch.default_generator.manual_seed(derive_seed(self.seed, "detector head"))
        self.network = DetectorNetwork(setup.embedder)
        if settings.earlier is not None:
            self.load_state_dict(settings.earlier)
        self.scenes = Scenes(
            settings.training, settings.framing, self.view_size, setup.cache_bytes, self.seed
        )

    def create_optimizers(self) -> list[Optimizer]:
        shares = dict.fromkeys(self.embedder.parameters(), self.settings.backbone_rate)
        return [create_optimizer(self.setup.optimization, self.network.parameters(), shares)]

    def load(self, position: int, indices: list[int]) -> TrainingBatch:
        places = zip(self.sampler.places, indices, strict=True)
        scenes = [self._scene(position, place, index) for place, index in places]
        pixels = np.array([scene.image for scene in scenes], np.uint8)
        pixels = pixels.reshape(len(scenes), *self.view_size, 3)
        things = _padded([scene.things for scene in scenes])
        ignored = _padded([scene.ignored for scene in scenes])
        uploaded = upload_batch(pixels, self.embedder.device)
        return TrainingBatch(position, indices, uploaded, (things, ignored))

    def loss(self, batch: TrainingBatch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        images = self.augmented(batch)
        logits, corners = forward(images)
        centres = cell_centres(logits, images).flatten(0, 1)
        things, ignored = (upload(boxes, images.device) for boxes in batch.targets)
        sums = box_losses(logits.flatten(1), corners.flatten(1, 2), centres, things, ignored)
        counts = all_sum(torch.stack([sums.score_mass, sums.things])).clamp(min=1)
        of_scores, of_boxes = sum_of_losses(torch.stack([sums.scores, sums.boxes])) / counts
        return of_scores + _BOX_WEIGHT * of_boxes, {"score_loss": of_scores, "box_loss": of_boxes}

    def _scene(self, position: int, place: int, index: int) -> Scene:
        random = generator(self.seed, "scene", position, place)
        if random.random() < self.settings.collages:
            return self.scenes.collage(random)
        return self.scenes.window(index, random)


def _padded(boxes_of_views: Sequence[Boxes]) -> Tensor:
    """(views, most boxes, 4) of left, top, right and bottom."""
    most = max([1, *map(len, boxes_of_views)])
    corners = np.zeros((len(boxes_of_views), most, 4), np.float32)
    for row, boxes in zip(corners, boxes_of_views, strict=True):
        row[: len(boxes)] = boxes
    corners[..., 2:] += corners[..., :2]
    return torch.from_numpy(corners)
