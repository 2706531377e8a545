"""Moving a gallery to another model, while the old one goes on answering."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nearkin.data.csv_files import write_csv
from nearkin.data.images.decoding import Unreadable
from nearkin.embedding.model import Model
from nearkin.errors import InputError, require
from nearkin.galleries.backend import (
    Backend,
    Change,
    ChangeKind,
    Integers,
    StoredModel,
    Vectors,
    View,
)
from nearkin.galleries.comparing import (
    ModelComparison,
    Sample,
    compare_models,
    describe_comparison,
    draw_sample,
)
from nearkin.galleries.deciding.decider import Decider
from nearkin.galleries.models import OpenModel, fingerprint_of, saved
from nearkin.galleries.originals import Originals
from nearkin.galleries.reembedding import Part, Reembedding, all_ids
from nearkin.models.agreement import doubt_between
from nearkin.progress import log, progress
from nearkin.wording import counted, some_of


@dataclass(frozen=True)
class Upgraded:
    """See `Gallery.upgrade`."""

    embedded: int
    comparison: ModelComparison | None


@dataclass
class Upgrade:
    """New vectors are staged in the gallery as they are made, so that the same upgrade resumes.

    Attributes:
        current: opens the model that the gallery has.
        moved_to: where else to look for the images' files.
        listing: the file that lists images which cannot be read.
    """

    backend: Backend
    current: OpenModel
    decider: Decider
    changing: Callable[[ChangeKind], AbstractContextManager[Change]]
    model: Model
    moved_to: str | None
    use_thumbnails: bool
    force: bool
    listing: Path

    def run(self, embed_again: bool) -> Upgraded:
        if not embed_again and self._switch_alone():
            return Upgraded(0, None)
        comparison = self._compare()
        for part in self._again.parts(self.backend.read(self._lacking).outlasting(self.backend)):
            with self.backend.change("stage") as change:
                self._stage(change, part)
        with self.changing("upgrade") as change:
            for part in self._again.parts(self._lacking(change)):  # what was enrolled meanwhile
                self._stage(change, part)
            self._deal_with_missing(change)
            change.switch_to(self._staged_model(change))
            self.decider.recalibrate(change)
        with suppress(OSError):
            self.listing.unlink()
        return Upgraded(self._again.embedded, comparison)

    def _switch_alone(self) -> bool:
        """If the model is in the gallery's space, and so needs no new vectors."""
        if not self.backend.read(self._shares_space):
            return False
        with self.changing("upgrade") as change:
            if not self._shares_space(change):  # another upgrade came between
                return False
            present = self.current.of(change)
            require(present.dim == self.model.dim, "The model has another width.")
            if change.state.images and not self.force:
                self._check_fit(present)
            self._find_moved(change)
            change.switch_to(self._staged_model(change), keep_vectors=True)
            self.decider.recalibrate(change)
        return True

    def _shares_space(self, view: View) -> bool:
        return view.state.model.space_id == self.model.space_id

    def _check_fit(self, present: Model) -> None:
        doubt = doubt_between(self.model.metadata.agreement, present.metadata.agreement)
        require(
            doubt is None,
            f"The new model is related to the gallery's. {doubt} The gallery is unchanged. Add "
            "--embed-again, or --force to keep its vectors anyway.",
        )

    def _find_moved(self, change: Change) -> None:
        if self.moved_to is None:
            return
        originals = Originals.of(change, all_ids(change), self.moved_to)
        with progress("Looking for the images", len(originals)) as advance:
            for place, entry in enumerate(originals.entries):
                with suppress(Unreadable):
                    if entry.root:
                        originals.exact(place)
                advance()
        change.relocate(np.array(sorted(originals.moved), np.int64), self.moved_to)
        log.info(f"Found {counted(len(originals.moved), 'moved image')} in {self.moved_to}.")

    def _compare(self) -> ModelComparison | None:
        """Nothing is stored before the new model has passed."""
        if (drawn := self.backend.read(self._draw)) is None:
            return None
        sample, originals, old, new = drawn
        lacking = np.setdiff1d(sample.ids, list(new))
        unembedded = self.backend.read(
            lambda view: self._again.originals(view, _standing(view, lacking))
        )
        parts = list(self._again.parts(unembedded.outlasting(self.backend)))
        for part in parts:
            new |= zip(part.ids.tolist(), part.vectors, strict=True)
        places = np.flatnonzero(np.isin(sample.ids, list(new)))
        if not len(places):
            return None
        records = [originals.entries[place].record for place in places.tolist()]
        vectors = np.array([new[number] for number in sample.ids[places].tolist()])
        comparison = compare_models(records, old[places], vectors, sample.is_fair)
        self._judge(comparison)
        with self.backend.change("stage") as change:
            for part in parts:
                self._stage(change, part)
        return comparison

    def _draw(self, view: View) -> tuple[Sample, Originals, Vectors, dict[int, Vectors]] | None:
        """With its present vectors, and those of the new model that are staged already."""
        if not view.state.images:
            return None
        sample = draw_sample(view, [self.current.of(view).metadata, self.model.metadata])
        new: dict[int, Vectors] = {}
        if staged := view.staged(self._fingerprint):
            ids = np.intersect1d(sample.ids, view.staged_ids(staged))
            new |= zip(ids.tolist(), view.staged_vectors(staged, ids), strict=True)
        return sample, Originals.of(view, sample.ids, self.moved_to), view.vectors(sample.ids), new

    def _judge(self, comparison: ModelComparison | None) -> None:
        log.info(describe_comparison(comparison))
        if comparison and comparison.is_clearly_worse:
            require(
                self.force or not comparison.is_fair,
                f"The new model is clearly worse here. {describe_comparison(comparison)} The "
                "gallery is unchanged. To move to it anyway, add --force.",
            )
            log.warning("The new model does clearly worse on the enrolled images.")

    def _lacking(self, view: View) -> Originals:
        return self._again.lacking(view, view.staged(self._fingerprint))

    def _stage(self, change: Change, part: Part) -> None:
        if len(part.ids):
            change.stage_vectors(self._staged_model(change), part.ids, part.vectors)
        if self.moved_to is not None:
            change.relocate(_standing(change, part.moved), self.moved_to)

    def _staged_model(self, change: Change) -> StoredModel:
        """It is stored again if another upgrade has finished meanwhile, and so has dropped it."""
        if staged := change.staged(self._fingerprint):
            return staged
        with saved(self.model) as (stored, file):
            change.stage(stored, file)
        return stored

    def _deal_with_missing(self, change: Change) -> None:
        missing = self._again.missing
        ids = np.array(sorted(missing), np.int64)
        if rows := [(n, *missing[n]) for n in ids[change.are_enrolled(ids)].tolist()]:
            write_csv(self.listing, ("id", "path", "label", "reason"), rows)
            named = some_of([f"{path or number} ({reason})" for number, path, _, reason in rows])
            raise InputError(
                f"{counted(len(rows), 'enrolled image')} cannot be embedded again: {named}. "
                f"{self.listing} lists them all. The gallery is unchanged, and the work so far is "
                "kept. Restore them, give --images DIR if they have moved, add --use-thumbnails, "
                "or remove them."
            )
        self._again.drop_missing_from_piles(change)

    @cached_property
    def _again(self) -> Reembedding:
        return Reembedding(self.model, self.moved_to, self.use_thumbnails)

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint_of(self.model)


def _standing(view: View, ids: Integers) -> Integers:
    """Those that have not been removed."""
    return ids[view.are_enrolled(ids) | np.isin(ids, view.aside())]
