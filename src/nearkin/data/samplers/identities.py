"""Samplers whose batches hold P identities × K images, with each identity's images together."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.data.samplers.base import PlannedSampler, as_ids
from nearkin.data.samplers.groups import IdentityGroups
from nearkin.errors import require


class IdentitySampler(PlannedSampler):
    """Distinct identities in each batch, and about every image once an epoch.

    `remainder` is "complete" to fill an identity's last K from its other images, or "drop".
    `groups` gives each image's day, sighting or video, and the K images then come from different
    ones as far as they can. The other P × K samplers take it too.
    """

    def __init__(
        self,
        labels: ArrayLike,
        batch_size: int,
        images_per_identity: int = 4,
        *,
        remainder: str = "complete",
        groups: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        ids = as_ids("labels", labels)
        (per_batch,) = _quotas(batch_size, images_per_identity, {"the data": (1, ids)})
        stream = IdentityGroups(
            None, ids, per_batch, images_per_identity, remainder, occasions=_occasions(groups, ids)
        )
        super().__init__([stream], **options)


class CameraSampler(PlannedSampler):
    """Each identity equally often, its images from as many different cameras as it has."""

    def __init__(
        self,
        labels: ArrayLike,
        cameras: ArrayLike,
        batch_size: int,
        images_per_identity: int = 4,
        *,
        draws_per_epoch: int | None = None,
        groups: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        ids = as_ids("labels", labels)
        camera_ids = as_ids("cameras", cameras, len(ids))
        (per_batch,) = _quotas(batch_size, images_per_identity, {"the data": (1, ids)})
        stream = IdentityGroups(
            None, ids, per_batch, images_per_identity, "drop", camera_ids, _occasions(groups, ids)
        )
        draws = len(ids) if draws_per_epoch is None else draws_per_epoch
        super().__init__([stream], draws_per_epoch=draws, **options)


class WeightedSetSampler(PlannedSampler):
    """A fixed share of each batch from each set, identities in proportion to their images.

    `sets` gives each image's set, and `weights` each set's whole-number weight. An identity that
    is in several sets counts as one of each.
    """

    def __init__(
        self,
        labels: ArrayLike,
        sets: ArrayLike,
        weights: Mapping[Any, int],
        batch_size: int,
        images_per_identity: int = 4,
        *,
        remainder: str = "complete",
        groups: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        ids = as_ids("labels", labels)
        set_ids = as_ids("sets", sets, len(ids))
        by_set = np.split(np.argsort(set_ids, kind="stable"), np.cumsum(np.bincount(set_ids))[:-1])
        names = np.asarray(sets)[[images[0] for images in by_set]].tolist()
        require(
            set(weights) == set(names) and all(w == int(w) >= 1 for w in weights.values()),
            f"weights must give a whole number from 1 to each of {names}; got {dict(weights)}.",
        )
        members = [as_ids("labels", ids[images]) for images in by_set]
        parts = {
            repr(name): (int(weights[name]), m) for name, m in zip(names, members, strict=True)
        }
        quotas = _quotas(batch_size, images_per_identity, parts)
        occasions = _occasions(groups, ids)
        streams = [
            IdentityGroups(
                images,
                identities,
                quota,
                images_per_identity,
                remainder,
                occasions=None if occasions is None else occasions[images],
            )
            for images, identities, quota in zip(by_set, members, quotas, strict=True)
        ]
        super().__init__(streams, **options)


class DomainSampler(WeightedSetSampler):
    """An equal share of each batch from each domain. Pass cameras to treat them as domains."""

    def __init__(
        self,
        labels: ArrayLike,
        domains: ArrayLike,
        batch_size: int,
        images_per_identity: int = 4,
        **options: Any,
    ) -> None:
        weights = dict.fromkeys(np.asarray(domains).ravel().tolist(), 1)
        super().__init__(labels, domains, weights, batch_size, images_per_identity, **options)


def _occasions(groups: ArrayLike | None, ids: NDArray[np.int32]) -> NDArray[np.int32] | None:
    return None if groups is None else as_ids("groups", groups, len(ids))


def _quotas(
    batch_size: int, group_size: int, parts: dict[str, tuple[int, NDArray[np.int32]]]
) -> list[int]:
    """Identities per batch from each part, given by name as (weight, identity ids)."""
    require(group_size >= 1, f"images_per_identity must be at least 1; got {group_size}.")
    common = math.gcd(*(weight for weight, _ in parts.values()))
    weights = {name: weight // common for name, (weight, _) in parts.items()}
    identities = {name: int(ids.max()) + 1 for name, (_, ids) in parts.items()}
    unit = group_size * sum(weights.values())
    scarcest = min(parts, key=lambda name: identities[name] / weights[name])
    largest = unit * (identities[scarcest] // weights[scarcest])

    below = min(largest, max(unit, batch_size // unit * unit))
    working = " or ".join(str(size) for size in (below, below + unit) if 0 < size <= largest)
    mend = f"Use a batch size of {working}." if working else "Lower that set's weight."
    shares = f" × {unit // group_size} shares" if len(parts) > 1 else ""
    require(
        batch_size >= unit and batch_size % unit == 0,
        f"The batch size, {batch_size}, must be a multiple of {unit} "
        f"({group_size} images per identity{shares}). {mend}",
    )
    require(
        batch_size <= largest,
        f"A batch of {batch_size} needs {batch_size // unit * weights[scarcest]} identities from "
        f"{scarcest}, which has {identities[scarcest]}. {mend}",
    )
    return [batch_size // unit * weight for weight in weights.values()]
