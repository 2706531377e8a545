"""Rounds of P distinct identities × K images, planned without trial and error."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import Indices
from nearkin.data.samplers.base import Plan
from nearkin.errors import require_choice

_LOW_BITS = (1 << 32) - 1


class IdentityGroups:
    """A stream that cuts each identity's shuffled images into groups of K, and deals them out.

    Args:
        images: the indices that this stream draws from, or None for all.
        identities: an id from 0, without gaps, for each of those images.
        remainder: "drop" an identity's last incomplete group, or "complete" it with its other
            images. An identity with fewer than K images always has one group, with repeats.
        cameras: if given, a round has one group of each identity, from as many cameras as it has.
        occasions: if given, each image's day or sighting. A group spans as many as it can.
    """

    def __init__(
        self,
        images: Indices | None,
        identities: NDArray[np.int32],
        per_batch: int,
        group_size: int,
        remainder: str,
        cameras: NDArray[np.int32] | None = None,
        occasions: NDArray[np.int32] | None = None,
    ) -> None:
        require_choice("remainder", remainder, ("drop", "complete"))
        self._images = images
        self._identities = identities
        self._varied = [column for column in (occasions, cameras) if column is not None]
        self._per_batch = per_batch
        self._group_size = group_size
        self._counts = np.bincount(identities)
        self._starts = np.cumsum(self._counts) - self._counts
        spare = group_size - 1 if remainder == "complete" else 0
        groups = np.maximum(1, (self._counts + spare) // group_size)
        if cameras is not None:
            groups[:] = 1
        self.size = per_batch * group_size
        self.batches = _most_batches(groups, per_batch)
        self._groups = np.minimum(groups, self.batches)  # an identity is in a batch at most once

    def plan(self, random: np.random.Generator) -> Plan:
        members = self._shuffled_members(random)
        owners, turns = _deal(self._groups, self.batches, self._per_batch, random)

        def indices(batch: int) -> Indices:
            identities = owners[batch, :, None]  # (P, 1)
            places = turns[batch, :, None] * self._group_size + np.arange(self._group_size)
            chosen = members.take(self._starts[identities] + places % self._counts[identities])
            return np.ravel(chosen if self._images is None else self._images[chosen])

        return indices

    def _shuffled_members(self, random: np.random.Generator) -> Indices:
        """Positions in order of identity, and in random order within each."""
        order = _sorted_by(self._identities, random.permutation(len(self._identities)))
        for column in self._varied:
            order = self._in_turn(order, column)
        return order

    def _in_turn(self, order: Indices, column: NDArray[np.int32]) -> Indices:
        """First each value's first image, then each one's second, and so on."""
        pairs = self._identities[order].astype(np.int64) << 32 | column[order]
        by_value = np.argsort(pairs, kind="stable")
        pairs = pairs[by_value]
        turns = np.empty(len(order), np.int64)
        turns[by_value] = np.arange(len(order)) - np.searchsorted(pairs, pairs)
        return order[_sorted_by(self._identities[order], _sorted_by(turns, np.arange(len(order))))]


def _sorted_by(keys: Indices, order: Indices) -> Indices:
    """`order`, stably sorted by `keys[order]`. Sorting packed pairs beats a stable argsort."""
    packed = keys[order].astype(np.int64, copy=False)
    packed <<= 32
    packed |= np.arange(len(order))
    packed.sort()
    packed &= _LOW_BITS
    return order[packed]


def _most_batches(groups: Indices, per_batch: int) -> int:
    """The largest T for which T batches can be filled with each identity at most once in each."""
    identities = np.bincount(groups)  # by their number of groups
    sizes = np.flatnonzero(identities)

    def too_many(batches: int) -> bool:
        return bool(np.minimum(sizes, batches) @ identities[sizes] < batches * per_batch)

    return bisect_left(range(1, int(groups.sum()) // per_batch + 1), True, key=too_many)


def _deal(
    groups: Indices, batches: int, per_batch: int, random: np.random.Generator
) -> tuple[Indices, Indices]:
    """Each place's identity, and which of its groups that is; both (batches, per_batch).

    Groups are lined up identity by identity and cut into one column per place. Each column is
    then scattered over the batches. Only an identity that a cut divides could meet itself.
    """
    identities = random.permutation(len(groups))
    counts = groups[identities]
    owners = np.repeat(identities, counts)
    turns = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    surplus = random.choice(len(owners), len(owners) - batches * per_batch, replace=False)
    lined_up = np.stack([np.delete(owners, surplus), np.delete(turns, surplus)])
    dealt = np.empty((2, per_batch, batches), np.int64)
    for place, column in enumerate(np.split(lined_up, per_batch, axis=1)):
        rows = random.permutation(batches)
        divided = column[0, 0]
        if place and divided == lined_up[0, place * batches - 1]:
            is_free = dealt[0, place - 1, rows] != divided
            first = np.flatnonzero(is_free)[: np.count_nonzero(column[0] == divided)]
            rows = np.concatenate([rows[first], random.permutation(np.delete(rows, first))])
        dealt[:, place, rows] = column
    return dealt[0].T, dealt[1].T
