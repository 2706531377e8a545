"""The vectors that another model gives the images which a gallery holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels
from nearkin.embedding.loop import embed_batches
from nearkin.embedding.model import Model, load
from nearkin.errors import require
from nearkin.galleries.backend import Change, Integers, StoredModel, Vectors, View
from nearkin.galleries.originals import Originals
from nearkin.galleries.photos import pixels_for
from nearkin.progress import log
from nearkin.wording import counted

_BATCHES_PER_PART = 16  # a kill loses at most so many


class Part(NamedTuple):
    """New vectors, and the ids among them whose files have moved."""

    ids: Integers
    vectors: Vectors
    moved: Integers


@dataclass
class Reembedding:
    """A thumbnail always stands in for an image in a pile whose file is gone.

    Attributes:
        moved_to: where else to look for the images' files.
        missing: the path, the label and the fault of each id that could not be read.
        embedded: how many enrolled images it has embedded.
    """

    model: Model
    moved_to: str | None = None
    use_thumbnails: bool = False
    missing: dict[int, tuple[str, str, str]] = field(default_factory=dict)
    embedded: int = 0
    _binned: frozenset[int] = frozenset()

    def originals(self, view: View, ids: Integers) -> Originals:
        self._binned = frozenset(view.pile("bin").tolist())
        return Originals.of(view, ids, self.moved_to)

    def lacking(self, view: View, staged: StoredModel | None) -> Originals:
        """All that have no new vector, and are not known to be missing."""
        ids = np.setdiff1d(all_ids(view), np.array(list(self.missing), np.int64))
        if staged is not None:
            ids = np.setdiff1d(ids, view.staged_ids(staged))
        return self.originals(view, ids)

    def parts(self, originals: Originals) -> Iterator[Part]:
        def decode(place: int) -> Pixels:
            if self.use_thumbnails or self._is_in_pile(int(originals.ids[place])):
                return pixels_for(self.model, originals.best(place)[0])
            return pixels_for(self.model, originals.exact(place))

        def skip(place: int, reason: str) -> None:
            record = originals.entries[place].record
            self.missing[int(originals.ids[place])] = record.path, record.label, reason

        def part() -> Part:
            own = np.concatenate(ids)
            self.embedded += sum(not self._is_in_pile(number) for number in own.tolist())
            moved = own[[number in originals.moved for number in own.tolist()]]
            return Part(own, np.concatenate(vectors), moved)

        images = ImageCache(decode, len(originals), self.model.size, skip=skip)
        ids, vectors = [], []
        for batch in embed_batches(self.model.encoder, images):
            ids.append(originals.ids[list(batch.rows)][batch.is_readable])
            vectors.append(batch.vectors[batch.is_readable])
            if len(ids) == _BATCHES_PER_PART:
                yield part()
                ids, vectors = [], []
        if ids:
            yield part()

    def drop_missing_from_piles(self, change: Change) -> None:
        if len(ids := np.intersect1d(change.aside(), list(self.missing)).astype(np.int64)):
            what = "stranger" if np.isin(ids, change.strangers()).all() else "unenrolled image"
            log.warning(f"Dropped {counted(len(ids), what)} with no picture to embed again.")
            change.erase(ids)

    def _is_in_pile(self, number: int) -> bool:
        return number < 0 or number in self._binned


def all_ids(view: View) -> Integers:
    return np.concatenate([view.ids(), view.aside()])


def go_back_to_previous(change: Change, device: str) -> None:
    """Its vectors were kept. Only what has come into the piles since needs embedding."""
    previous = change.previous()
    assert previous is not None
    if len(np.setdiff1d(all_ids(change), change.staged_ids(previous))):
        again = Reembedding(load(change.model_file(previous), device=device))
        for part in again.parts(again.lacking(change, previous)):
            change.stage_vectors(previous, part.ids, part.vectors)
        again.drop_missing_from_piles(change)
        require(
            not change.are_enrolled(np.array(list(again.missing), np.int64)).any(),
            "Some enrolled images cannot be read for the earlier model. Nothing was undone.",
        )
    change.switch_to(previous)
