"""Samplers that draw single images."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Sampler

from nearkin.data.samplers.base import Plan, PlannedSampler, as_ids, resolve_rank
from nearkin.distributed.ranks import share
from nearkin.errors import require
from nearkin.seeds import generator


def _check_batch_size(batch_size: int) -> None:
    require(batch_size >= 1, f"batch_size must be at least 1; got {batch_size}.")


class _Passes:
    def __init__(self, images: int, size: int, shuffle: bool) -> None:
        self.batches, self.size = math.ceil(images / size), size
        self._images, self._shuffle = images, shuffle

    def plan(self, random: np.random.Generator) -> Plan:
        order = random.permutation(self._images) if self._shuffle else np.arange(self._images)
        return lambda batch: order.take(batch * self.size + np.arange(self.size), mode="wrap")


class ShuffledSampler(PlannedSampler):
    """Every image once an epoch, shuffled or in order. The epoch's first images fill its end."""

    def __init__(
        self, num_images: int, batch_size: int, *, shuffle: bool = True, **options: Any
    ) -> None:
        _check_batch_size(batch_size)
        require(
            batch_size <= num_images,
            f"A batch of {batch_size} needs that many images, and there are {num_images}. "
            f"Use a batch size of at most {num_images}.",
        )
        super().__init__([_Passes(num_images, batch_size, shuffle)], **options)


class _ClassThenImage:
    def __init__(self, labels: ArrayLike, size: int) -> None:
        ids = as_ids("labels", labels)
        self.batches, self.size = math.ceil(len(ids) / size), size
        self._members, self._counts = np.argsort(ids, kind="stable"), np.bincount(ids)
        self._starts = np.cumsum(self._counts) - self._counts

    def plan(self, random: np.random.Generator) -> Plan:
        seed = int(random.integers(2**63))

        def draw(batch: int) -> Any:
            source = generator(seed, batch)
            classes = source.integers(len(self._counts), size=self.size)
            return self._members[self._starts[classes] + source.integers(self._counts[classes])]

        return draw


class ClassBalancedSampler(PlannedSampler):
    """A uniformly random class, then one of its images, with replacement: for long tails.

    With `label_of`, `labels` are any records, and it gives the value to balance for each.
    """

    def __init__(
        self,
        labels: Sequence[Any] | ArrayLike,
        batch_size: int,
        *,
        label_of: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        _check_batch_size(batch_size)
        records: Any = labels
        values = records if label_of is None else [label_of(record) for record in records]
        super().__init__([_ClassThenImage(values, batch_size)], **options)


class InferenceSampler(Sampler[list[int]]):
    """Each image exactly once and in order, in one block `rows` for each rank.

    `batch_size` is per rank. Ranks may differ by a batch, so hold no collective in the loop.
    """

    def __init__(
        self,
        num_images: int,
        batch_size: int,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        _check_batch_size(batch_size)
        require(num_images >= 0, f"num_images must not be negative; got {num_images}.")
        self.rows = share(num_images, *resolve_rank(rank, world_size))
        self.batch_size, self.position = batch_size, 0

    def seek(self, position: int) -> None:
        """Skip this rank's first `position` batches in the next pass."""
        require(position >= 0, f"position must not be negative; got {position}.")
        self.position = position

    def _starts(self) -> range:
        return range(0, len(self.rows), self.batch_size)[self.position :]

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[list[int]]:
        for start in self._starts():
            yield list(self.rows[start : start + self.batch_size])
        self.position = 0
