"""What the loop needs from a way of training."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.images import Pixels
from nearkin.data.loading import ImageCache
from nearkin.data.samplers.base import PlannedSampler
from nearkin.models.embedder import Embedder

Figures = dict[str, float]


class Forward(Protocol):
    """Runs `Method.network` on views of this rank's images, under DDP, autocast and global batch
    norm. Each view and each output has one row for an image."""

    def __call__(self, *views: Tensor) -> tuple[Tensor, ...]: ...


class Batch(NamedTuple):
    """This rank's slice of the global batch at a position."""

    position: int
    indices: list[int]
    pixels: Pixels


class Method(nn.Module):
    """A way of training. Its `state_dict` and its optimisers' state are checkpointed.

    Attributes:
        network: the part that every rank replicates. It returns a tuple of tensors.
        sampler, images: which batches it wants.
        tables: the entries of `state_dict` that are split by rows, with this rank's rows.
    """

    network: nn.Module
    sampler: PlannedSampler
    images: ImageCache
    tables: dict[str, range]

    @property
    def embedder(self) -> Embedder:
        """The model that trains."""
        raise NotImplementedError

    @property
    def class_names(self) -> Iterable[str]:
        """The names of the rows of its tables, in id order."""
        return ()

    def on_device(self, batch: Batch) -> Tensor:
        """A batch's pixels, where the model is."""
        return torch.from_numpy(batch.pixels).to(self.embedder.mean.device)

    def create_optimizers(self) -> list[Optimizer]:
        """Optimisers at their peak rates. The loop schedules them."""
        raise NotImplementedError

    def initialize(self) -> None:
        """Called once in a run, before step 1, and not on a resume."""

    def before_restore(self, saved: Mapping[str, Tensor]) -> None:
        """Give the state the shapes that a checkpoint's shared tensors call for. Not collective."""

    def before_round(self, number: int) -> Figures:
        """Called before each of the run's `rounds`, with no batch read ahead. Logs its result."""
        return {}

    def images_for(self, position: int) -> list[int]:
        """What this rank loads for the batch at a position."""
        return self.sampler.local_batch(position)

    def before_step(self, step: int) -> None:
        """Called in training mode, with the number of steps already taken."""

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        """The global batch's loss, and other figures to log."""
        raise NotImplementedError

    def finished_model(self) -> Embedder:
        """What would be validated and saved if training ended now. Collective."""
        return self.embedder

    def health(self) -> Figures:
        """Figures that need no labels, logged with each validation. Collective."""
        return {}
