"""A gallery as the decision sees it: a stored one, or labelled vectors in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from nearkin.data.columns import Category
from nearkin.galleries.backend import Filter, Integers, Mask, Vectors, View
from nearkin.galleries.deciding.copies import may_be_one_photo
from nearkin.galleries.deciding.details import ImageDetails
from nearkin.galleries.deciding.pools import (
    MOST_POOLED,
    Pool,
    Scan,
    are_among,
    nearby,
    pool_around,
    scan_pool,
)
from nearkin.galleries.history import are_trained
from nearkin.matching.features import Features
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses


class Stage(ABC):
    """Methods that take ids also take those of strangers.

    Attributes:
        labels: how many identities are enrolled.
    """

    labels: int

    @abstractmethod
    def enrolled(self) -> Integers: ...

    @abstractmethod
    def strangers(self) -> Integers:
        """Without those whose label is enrolled, or that the model has trained on."""

    @abstractmethod
    def identities(self, ids: Integers) -> Integers: ...

    @abstractmethod
    def groups(self, ids: Integers) -> Integers: ...

    @abstractmethod
    def vectors(self, ids: Integers) -> Vectors: ...

    @abstractmethod
    def features(self, ids: Integers) -> Iterator[Features]: ...

    def have_pictures(self, ids: Integers) -> Mask:
        return np.ones(len(ids), bool)

    def may_be_copies(self, ids: Integers, originals: Integers) -> Mask:
        """Pair by pair, by their pictures."""
        return np.ones(len(ids), bool)

    @abstractmethod
    def are_new(self, identities: Integers) -> Mask:
        """Whether the model surely never trained on each of these distinct, enrolled ones."""

    @abstractmethod
    def scans(
        self, sightings: Sequence[Vectors], also: Sequence[Integers], count: int
    ) -> Iterator[Scan]:
        """Each has its photos' `count` nearest identities, and those of the ids in `also`."""


class StoredStage(Stage):
    """Args:
    where: which images count as enrolled.
    whole: all images of this state, if the gallery is small and they have been read before.
    """

    def __init__(
        self,
        view: View,
        trained: TrainedClasses = UNKNOWN,
        where: Filter = (),
        whole: Pool | None = None,
        details: ImageDetails | None = None,
    ) -> None:
        self.labels = view.state.labels
        self._view = view
        self._trained = trained
        self._where = where
        self._whole = whole
        self._near: dict[bytes, Integers] = {}
        self._details = details or ImageDetails(view)

    def enrolled(self) -> Integers:
        return self._view.ids(self._where)

    def strangers(self) -> Integers:
        ids = self._view.strangers()
        identities = self.identities(ids)
        is_known = np.isin(identities, np.array(list(self._view.labels(identities)), np.int64))
        labels = Category.of(entry.record.label for entry in self._view.entries(ids))
        return ids[~(is_known | self._trained.among(labels.names)[labels.codes])]

    def identities(self, ids: Integers) -> Integers:
        return self._view.identities(ids)

    def groups(self, ids: Integers) -> Integers:
        return self._view.groups(ids)

    def vectors(self, ids: Integers) -> Vectors:
        return self._view.vectors(ids)

    def features(self, ids: Integers) -> Iterator[Features]:
        return self._details.of(ids)

    def have_pictures(self, ids: Integers) -> Mask:
        return self._view.has("thumbnail", ids)

    def may_be_copies(self, ids: Integers, originals: Integers) -> Mask:
        thumbnails = (self._view.attachments("thumbnail", each) for each in (ids, originals))
        return np.fromiter(map(may_be_one_photo, *thumbnails), bool)

    def are_new(self, identities: Integers) -> Mask:
        return ~are_trained(self._view, self._trained, identities) & self._trained.is_complete

    def scans(
        self, sightings: Sequence[Vectors], also: Sequence[Integers], count: int
    ) -> Iterator[Scan]:
        if self._view.state.images <= MOST_POOLED:
            return scan_pool(self._pool, sightings)
        return self._scan_nearby(sightings, also, count)

    def _scan_nearby(
        self, sightings: Sequence[Vectors], also: Sequence[Integers], count: int
    ) -> Iterator[Scan]:
        """A photo is searched for only once, since within a change that reads all new vectors."""
        new = {p.tobytes(): p for each in sightings for p in each if p.tobytes() not in self._near}
        if new:
            found = nearby(self._view, np.stack(list(new.values())), count, self._where)
            self._near.update(zip(new, found, strict=True))
        allowed = self.enrolled() if self._where else None
        for photos, extra in zip(sightings, also, strict=True):
            ids = np.concatenate([extra, *(self._near[photo.tobytes()] for photo in photos)])
            pool = pool_around(self._view, ids, allowed)
            yield Scan(pool, photos @ pool.vectors.T)

    @cached_property
    def _pool(self) -> Pool:
        pool = self._whole or Pool.of(self._view, self._view.ids())
        return pool.take(are_among(pool.ids, self.enrolled())) if self._where else pool


class MemoryStage(Stage):
    """It has no strangers. `new` are the identities that the model never trained on."""

    def __init__(
        self, pool: Pool, new: Integers, features: Callable[[Integers], Iterator[Features]]
    ) -> None:
        self.labels = len(np.unique(pool.identities))
        self.pool = pool
        self._new = new
        self._features = features

    def enrolled(self) -> Integers:
        return self.pool.ids

    def strangers(self) -> Integers:
        return self.pool.ids[:0]

    def identities(self, ids: Integers) -> Integers:
        return self.pool.identities[self._rows(ids)]

    def groups(self, ids: Integers) -> Integers:
        return self.pool.groups[self._rows(ids)]

    def vectors(self, ids: Integers) -> Vectors:
        return self.pool.vectors[self._rows(ids)]

    def features(self, ids: Integers) -> Iterator[Features]:
        return self._features(ids)

    def are_new(self, identities: Integers) -> Mask:
        return np.isin(identities, self._new)

    def scans(
        self, sightings: Sequence[Vectors], also: Sequence[Integers], count: int
    ) -> Iterator[Scan]:
        return scan_pool(self.pool, sightings)

    def _rows(self, ids: Integers) -> Integers:
        return np.searchsorted(self.pool.ids, ids)
