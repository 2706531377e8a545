"""What the loop needs from a way of training."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.images.loading import ImageCache, to_device
from nearkin.data.samplers.base import PlannedSampler
from nearkin.models.embedder import Embedder
from nearkin.settings.train import TrainSettings

Figures = dict[str, float]


class Forward(Protocol):
    """Runs `Method.network` on views of this rank's images, under DDP, autocast and global batch
    norm. Each view and each output has one row for an image."""

    def __call__(self, *views: Tensor) -> tuple[Tensor, ...]: ...


class Batch(NamedTuple):
    """This rank's slice of the global batch at a position."""

    position: int
    indices: list[int]
    pixels: Tensor  # uint8 (n, height, width, 3), on the device


def round_ends(settings: TrainSettings, sampler: PlannedSampler) -> list[int]:
    """The step that each round ends with. The last is the run's length."""
    steps_per_epoch = sampler.batches_per_epoch / settings.accumulate
    steps = settings.steps or math.ceil((settings.epochs or 0) * steps_per_epoch)
    rounds = min(settings.rounds or 1, steps)
    return [steps * number // rounds for number in range(1, rounds + 1)]


class Method(nn.Module):
    """A way of training. Its `state_dict` and its optimisers' state are checkpointed.

    Attributes:
        network: the part that every rank replicates. It returns a tuple of tensors.
        sampler, images: which batches it wants.
        tables: the entries of `state_dict` that are split by rows, with this rank's rows.
        is_staged: whether each round is validated, and the last model kept whatever it scores.
        space_id: the embedding space that it stays in, if it does.
    """

    network: nn.Module
    sampler: PlannedSampler
    images: ImageCache
    tables: dict[str, range]
    is_staged = False
    space_id: str | None = None

    @property
    def embedder(self) -> Embedder:
        """The model that trains."""
        raise NotImplementedError

    @property
    def class_names(self) -> Iterable[str]:
        """The names of the rows of its tables, in id order."""
        return ()

    def load(self, position: int, indices: list[int]) -> Batch:
        """Read what `images_for` asked for. Loader threads call it."""
        indices, pixels = self.images.read_or_replace(indices)
        return Batch(position, indices, to_device(pixels, self.embedder.device))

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
