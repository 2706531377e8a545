"""Moving a gallery to another model, while the old one goes on answering."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.csv_files import write_csv
from nearkin.data.images.decoding import Unreadable
from nearkin.embedding.model import Model, ModelLike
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
from nearkin.galleries.comparing import CANNOT_TELL, Contender, ModelComparison, compare_models
from nearkin.galleries.deciding.calibration import Calibration
from nearkin.galleries.deciding.decider import Decider, calibration_of
from nearkin.galleries.detectors import OpenDetector
from nearkin.galleries.fairness import Sample, draw_sample, embed_given, reviews_are_fair_since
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
    switched: bool = True


@dataclass
class Upgrade:
    """New vectors are staged in the gallery as they are made, so that the same upgrade resumes.

    Attributes:
        current: opens the model that the gallery has.
        file: that `model` was loaded from, if that is known.
        given: the photos to compare on, in the place of the gallery's own.
        moved_to: where else to look for the images' files.
        listing: the file that lists images which cannot be read.
    """

    backend: Backend
    current: OpenModel
    decider: Decider
    changing: Callable[[ChangeKind], AbstractContextManager[Change]]
    model: Model
    file: Path | None
    given: Sequence[Catalog] | None
    moved_to: str | None
    use_thumbnails: bool
    force: bool
    listing: Path

    def run(self, embed_again: bool, dry_run: bool) -> Upgraded:
        keeps_vectors = not embed_again and self.backend.read(self._shares_space)
        comparison, parts = None, list[Part]()
        if dry_run or self.given is not None or not keeps_vectors:
            comparison, parts = self._compare(keeps_vectors)
            if dry_run:
                return Upgraded(0, comparison, switched=False)
            self._judge(comparison)
        if keeps_vectors and self._switch_alone():
            return Upgraded(0, comparison)
        with self.backend.change("stage") as change:  # nothing is stored before it has passed
            for part in parts:
                self._stage(change, part)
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

    def _compare(self, keeps_vectors: bool) -> tuple[ModelComparison | None, list[Part]]:
        """With the new vectors that it took."""
        present = self.backend.read(self.current.of)
        require(not keeps_vectors or present.dim == self.model.dim, "The model has another width.")
        models = present, self.model
        trained = [model.metadata.trained_classes for model in models]
        since = reviews_are_fair_since(trained[0], trained[1], self.file)
        given = None
        if self.given is not None:
            detector = self.backend.read(OpenDetector(self.current.device).of)
            given = embed_given(self.backend, self.given, models, detector)

        def draw(view: View) -> tuple[Sample, Calibration]:
            require(self.current.of(view) is present, "Another upgrade came between. Try again.")
            return draw_sample(view, trained, since, given), calibration_of(view)

        sample, settings = self.backend.read(draw)
        vectors, parts = sample.vectors, list[Part]()
        if given is None or not keeps_vectors:
            found, parts = self._embed_sample(sample.ids)
            sample = sample.take(np.isin(sample.ids, list(found)))
            vectors = np.array([found[number] for number in sample.ids.tolist()])
        contenders = [
            Contender(present.metadata, sample.vectors, sample.vectors),
            Contender(self.model.metadata, sample.vectors if keeps_vectors else vectors, vectors),
        ]
        comparison = compare_models(sample, contenders, settings, given)
        require(
            given is None or comparison is not None,
            "--on has no photo to compare the models on. It needs photos of enrolled identities "
            "that are not enrolled themselves, from other groups. The gallery's own images must "
            "be readable too.",
        )
        return comparison, parts

    def _embed_sample(self, ids: Integers) -> tuple[dict[int, Vectors], list[Part]]:
        """By id, the new vectors of those that can be read. The parts are not staged yet."""

        def prepare(view: View) -> tuple[dict[int, Vectors], Originals]:
            standing, found = _standing(view, ids), dict[int, Vectors]()
            if staged := view.staged(self._fingerprint):
                done = np.intersect1d(standing, view.staged_ids(staged))
                found |= zip(done.tolist(), view.staged_vectors(staged, done), strict=True)
            return found, self._again.originals(view, standing[~np.isin(standing, list(found))])

        found, lacking = self.backend.read(prepare)
        parts = list(self._again.parts(lacking.outlasting(self.backend)))
        for part in parts:
            found |= zip(part.ids.tolist(), part.vectors, strict=True)
        return found, parts

    def _judge(self, comparison: ModelComparison | None) -> None:
        if comparison is not None and comparison.is_worse and not self.force:
            finding = "is clearly worse" if comparison.is_clearly_worse else "seems worse"
            raise InputError(
                f"The new model {finding} here. {comparison.description} The gallery is "
                "unchanged. To move to it anyway, add --force."
            )
        log.info(CANNOT_TELL if comparison is None else comparison.description)
        if comparison is not None and (comparison.is_worse or comparison.is_clearly_worse):
            log.warning("The new model seems worse. `nearkin gallery undo` goes back.")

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


def file_of_model(model: ModelLike) -> Path | None:
    """None for a loaded one, or a backbone's name."""
    if isinstance(model, Model) or not (path := Path(model)).exists():
        return None
    return next(path.glob("model.*"), path)
