"""What the loop needs from a way of training."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from nearkin.data.images import Pixels
from nearkin.data.loading import ImageCache
from nearkin.data.samplers.base import PlannedSampler
from nearkin.models.embedder import Embedder

# Runs `Method.network` on this rank's images, under DDP, autocast and global batch norm.
Forward = Callable[[Tensor], tuple[Tensor, ...]]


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
        """The model that is validated and saved."""
        raise NotImplementedError

    @property
    def class_names(self) -> Iterable[str]:
        """The names of the rows of its tables, in id order."""
        return ()

    def create_optimizers(self) -> list[Optimizer]:
        """Optimisers at their peak rates. The loop schedules them."""
        raise NotImplementedError

    def initialize(self) -> None:
        """Called once in a run, before step 1, and not on a resume."""

    def before_step(self, step: int) -> None:
        """Called in training mode, with the number of steps already taken."""

    def loss(self, batch: Batch, forward: Forward) -> tuple[Tensor, dict[str, Tensor]]:
        """The global batch's loss, and other figures to log."""
        raise NotImplementedError
