"""The mechanism that every training sampler shares.

A *stream* plans rounds of a fixed number of batches, each round from its own generator. A global
batch joins one batch from each of the sampler's streams. So batch n can be computed without the
batches before it, and no sampler can search forever for one.
"""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import Sampler

from nearkin.data.columns import Indices, sorted_distinct
from nearkin.distributed import ranks
from nearkin.distributed.messages import from_leader
from nearkin.errors import require
from nearkin.seeds import generator

# Checkpoints record this. Raise it when any draw changes, and keep the old draws for old runs.
SAMPLING_VERSION = 1

Plan = Callable[[int], Indices]


class Stream(Protocol):
    """A source of part of every batch."""

    batches: int  # in a round
    size: int  # indices in each

    def plan(self, random: np.random.Generator) -> Plan:
        """A function from a batch's number in the round to its indices."""


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The given rank and world size, or the process group's."""
    rank = ranks.rank() if rank is None else rank
    world_size = ranks.world_size() if world_size is None else world_size
    require(0 <= rank < world_size, f"rank must be from 0 to {world_size - 1}; got {rank}.")
    return rank, world_size


def as_ids(name: str, values: ArrayLike, length: int | None = None) -> NDArray[np.int32]:
    """Labels of any type as ids from 0, in sorted order and without gaps."""
    array: NDArray[Any] = np.asarray(values)
    require(array.ndim == 1 and len(array), f"{name} must be a non-empty list, one for each image.")
    require(length in (None, len(array)), f"Expected {length} {name}; got {len(array)}.")
    if array.dtype.kind in "iu" and array.min() >= 0 and array.max() < 4 * len(array):
        numbers = np.cumsum(np.bincount(array) > 0, dtype=np.int32) - 1  # needs no sort
        return numbers.take(array)
    require(array.dtype != object or None not in array, f"Every image needs one of the {name}.")
    return sorted_distinct(array)[1]


class PlannedSampler(Sampler[list[int]]):
    """Base of the training samplers. Pass one to a DataLoader as its `batch_sampler`.

    Iterating yields this rank's slice of each global batch, from `position` to the end of its
    epoch, and then moves `position` to the start of the next epoch.

    Keyword arguments that all samplers take:
        seed: if None, the ranks agree on a random one, which `seed` then holds.
        draws_per_epoch: images in an epoch, rounded up to whole batches.
        rank, world_size: by default, the process group's.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        *,
        seed: int | None = None,
        draws_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        require(
            draws_per_epoch is None or draws_per_epoch >= 1,
            f"draws_per_epoch must be at least 1; got {draws_per_epoch}.",
        )
        self.seed = from_leader(secrets.randbits(63)) if seed is None else seed
        self.batch_size = sum(stream.size for stream in streams)
        self.batches_per_epoch = (
            max(stream.batches for stream in streams)
            if draws_per_epoch is None
            else math.ceil(draws_per_epoch / self.batch_size)
        )
        self.position = 0
        self.places = ranks.share(self.batch_size, *resolve_rank(rank, world_size))
        self._streams = streams
        self._plans: dict[int, tuple[tuple[int, int], Plan]] = {}

    def global_batch(self, position: int) -> NDArray[np.int64]:
        """All ranks' indices in the batch at a position, counted from 0 across epochs."""
        parts = []
        for number, stream in enumerate(self._streams):
            round_number, batch = divmod(position, stream.batches)
            key = (self.seed, round_number)
            if number not in self._plans or self._plans[number][0] != key:
                self._plans.pop(number, None)  # free the old plan before making the next
                self._plans[number] = key, stream.plan(generator(*key, "sampler", number))
            parts.append(self._plans[number][1](batch))
        return np.concatenate(parts, dtype=np.int64)

    def local_batch(self, position: int) -> list[int]:
        """This rank's slice of `global_batch`."""
        indices: list[int] = self.global_batch(position)[self.places].tolist()
        return indices

    def seek(self, position: int) -> None:
        """Continue after `position` batches. Count those trained on: a DataLoader reads ahead."""
        require(position >= 0, f"position must not be negative; got {position}.")
        self.position = position

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch, unless `position` is already within it."""
        if self.position // self.batches_per_epoch != epoch:
            self.seek(epoch * self.batches_per_epoch)

    def __len__(self) -> int:
        return self.batches_per_epoch - self.position % self.batches_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        positions = range(self.position, self.position + len(self))
        yield from map(self.local_batch, positions)
        self.position = positions.stop

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_plans": {}}  # plans are closures, and can be made again
