"""Moving a gallery to another model, while the old one goes on answering."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.data.csv_files import write_csv
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import Pixels
from nearkin.embedding.model import Model
from nearkin.errors import InputError, NearkinError, require
from nearkin.files import replacing
from nearkin.galleries.changes import Change, changing, writers_lock
from nearkin.galleries.comparing import compare_models, describe_comparison, draw_sample
from nearkin.galleries.encoders import Encoder, encoder_of, save_copy
from nearkin.galleries.manifest import STAGING_FOLDER, new_name
from nearkin.galleries.originals import Originals
from nearkin.galleries.rows import (
    Integers,
    Vectors,
    as_lists,
    map_rows,
    numbers_of,
    row_schema,
    vectors_of,
    with_column,
    with_vectors,
    write_rows,
)
from nearkin.galleries.snapshot import Follower, Snapshot, checksum_of
from nearkin.models.agreement import doubt_between
from nearkin.progress import log, progress
from nearkin.seeds import derive_seed
from nearkin.wording import counted, some_of

MISSING_FILE = "missing.csv"

_BATCHES_PER_PART = 16  # a kill loses at most so many


@dataclass
class Upgrade:
    """New vectors wait in the staging folder, so that the same upgrade resumes.

    Attributes:
        missing: the path, label and reason of each id whose image cannot be read.
    """

    follower: Follower
    model: Model
    moved_to: str | None
    use_thumbnails: bool
    force: bool
    missing: dict[int, tuple[str, str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._encoder = encoder_of(self.model)
        self._staging = self.follower.folder / STAGING_FOLDER
        self._prefix = (
            f"{derive_seed(type(self.model.module).__name__, repr(self.model.metadata)):x}"
        )
        self._embedded = 0

    def switch_alone(self) -> dict[str, Any]:
        """For a model in the gallery's space."""
        with changing(self.follower) as change:
            if change.manifest.images and not self.force:
                self._check_fit(change.snapshot())
            self._adopt_model(change)
            require(change.manifest.dim == self.model.dim, "The model has another width.")
        return {"embedded": 0, "comparison": None}

    def embed_and_switch(self) -> dict[str, Any]:
        comparison = self._compare(self.follower.latest())
        self._stage_all(self.follower.latest(), lambda: writers_lock(self.follower.folder))
        with changing(self.follower) as change:
            snapshot = change.snapshot()
            self._stage_all(snapshot, nullcontext)  # what was enrolled meanwhile
            self._refuse_if_missing(snapshot)
            self._copy_rows(change, snapshot)
            self._embed_strangers(change)
            self._adopt_model(change)
        shutil.rmtree(self._staging, ignore_errors=True)
        (self.follower.folder / MISSING_FILE).unlink(missing_ok=True)
        return {"embedded": self._embedded, "comparison": comparison}

    def _check_fit(self, snapshot: Snapshot) -> None:
        doubt = doubt_between(self.model.metadata.agreement, snapshot.encoder().metadata.agreement)
        require(
            doubt is None,
            f"The new model is related to the gallery's. {doubt} The gallery is unchanged. Add "
            "--embed-again, or --force to keep its vectors anyway.",
        )

    def _compare(self, snapshot: Snapshot) -> dict[str, Any] | None:
        if not snapshot.manifest.images:
            return None
        sample = draw_sample(snapshot, self.model.metadata)
        self._stage(snapshot, sample.rows, lambda: writers_lock(self.follower.folder))
        wanted = snapshot.index.ids[sample.rows]
        staged: dict[int, Vectors] = {}
        for part in self._parts():
            ids = numbers_of(part, "id")
            is_wanted = np.isin(ids, wanted)
            staged |= dict(zip(ids[is_wanted].tolist(), vectors_of(part)[is_wanted], strict=True))
        if not staged:
            return None
        is_staged = np.isin(wanted, list(staged))
        vectors = np.array([staged[number] for number in wanted[is_staged].tolist()])
        comparison = compare_models(snapshot, sample._replace(rows=sample.rows[is_staged]), vectors)
        log.info(describe_comparison(comparison))
        if comparison and comparison["is_clearly_worse"]:
            require(
                self.force or not sample.is_fair,
                f"The new model is clearly worse here. {describe_comparison(comparison)} The "
                "gallery is unchanged. To move to it anyway, add --force.",
            )
            log.warning("The new model does clearly worse on the enrolled images.")
        return comparison

    def _stage_all(
        self, snapshot: Snapshot, lock: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        self._stage(snapshot, snapshot.index.live_rows, lock)

    def _stage(
        self, snapshot: Snapshot, rows: Integers, lock: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        done = [numbers_of(part, "id").copy() for part in self._parts()]
        done.append(np.array(list(self.missing), np.int64))
        records = snapshot.index.records.take(
            rows[~np.isin(snapshot.index.ids[rows], np.concatenate(done))]
        )
        originals = Originals(records, snapshot.stored, self.moved_to)
        ids = numbers_of(records, "id")
        for places, vectors, failures in _embedded(self._encoder, originals, self.use_thumbnails):
            for place, reason in failures.items():
                path, label = (records[name][place].as_py() for name in ("path", "label"))
                self.missing[int(ids[place])] = path, label, reason
            with lock():  # so that a removal cannot come between this check and the write
                is_enrolled = np.isin(ids[places], self.follower.latest().index.ids)
                self._write_part(ids[places][is_enrolled], vectors[is_enrolled])
            self._embedded += len(places)

    def _write_part(self, ids: Integers, vectors: Vectors) -> None:
        if not len(ids):
            return
        try:
            self._staging.mkdir(exist_ok=True)
            with replacing(self._staging / f"{self._prefix}-{new_name('.arrow')}") as partial:
                write_rows(partial, pa.table({"id": ids, "vector": as_lists(vectors)}))
        except OSError as error:
            raise NearkinError(
                f"Cannot upgrade {self.follower.folder}, which is as it was. {error}"
            ) from error

    def _parts(self) -> Iterator[pa.Table]:
        for path in self._staging.glob(f"{self._prefix}-*.arrow"):
            try:
                yield map_rows(path)
            except FileNotFoundError:  # a removal has just taken it
                continue

    def _refuse_if_missing(self, snapshot: Snapshot) -> None:
        ids = np.intersect1d(list(self.missing), snapshot.index.ids).astype(int).tolist()
        if not ids:
            return
        listing = snapshot.folder / MISSING_FILE
        rows = [(number, *self.missing[number]) for number in ids]
        write_csv(listing, ("id", "path", "label", "reason"), rows)
        named = some_of([f"{path or number} ({reason})" for number, path, _, reason in rows])
        raise InputError(
            f"{counted(len(rows), 'enrolled image')} cannot be embedded again: {named}. {listing} "
            "lists them all. The gallery is unchanged, and the work so far is kept. Restore them, "
            "give --images DIR if they have moved, add --use-thumbnails, or remove them."
        )

    def _copy_rows(self, change: Change, snapshot: Snapshot) -> None:
        former = change.start_table(new_name(), self.model.dim)
        columns = row_schema(1).names
        is_copied = np.zeros(snapshot.manifest.next_id, bool)  # two upgrades may stage one id
        with progress("Switching", snapshot.manifest.images) as advance:
            for part in self._parts():
                ids, vectors = numbers_of(part, "id"), vectors_of(part)
                order = np.argsort(ids)
                for rows in former.read(columns, ids[~is_copied[ids]].tolist()):
                    places = order[np.searchsorted(ids[order], numbers_of(rows, "id"))]
                    change.carry_over(with_vectors(rows, vectors[places]))
                    advance(len(rows))
                is_copied[ids] = True

    def _embed_strangers(self, change: Change) -> None:
        strangers = change.strangers()
        if strangers is None:
            return
        strangers = with_column(strangers, "id", np.arange(len(strangers)))

        def fetch(columns: Any, ids: Any) -> dict[int, dict[str, bytes]]:
            return dict(zip(ids, strangers.take(ids).select(columns).to_pylist(), strict=True))

        found = _embedded(self._encoder, Originals(strangers, fetch), use_thumbnails=True)
        parts = [with_vectors(strangers.take(places), vectors) for places, vectors, _ in found]
        change.set_strangers(pa.concat_tables(parts))

    def _adopt_model(self, change: Change) -> None:
        name = save_copy(self.model, self.follower.folder / f"model-{new_name()}")
        checksum = checksum_of(self.follower.folder / name)
        change.update(model=name, model_checksum=checksum, space_id=self.model.space_id)
        change.must_calibrate = True


def _embedded(
    encoder: Encoder, originals: Originals, use_thumbnails: bool
) -> Iterator[tuple[Integers, Vectors, dict[int, str]]]:
    """Part by part: some places, their vectors, and why the others could not be read."""

    def load(place: int) -> tuple[int, Pixels | str]:
        find = originals.exact_or_thumbnail if use_thumbnails else originals.exact
        try:
            return place, encoder.pixels_of(find(place))
        except Unreadable as error:
            return place, error.reason

    places: list[int] = []
    vectors = []
    failures: dict[int, str] = {}
    with progress("Embedding again", len(originals)) as advance:
        for loaded in encoder.batches(load, len(originals)):
            read = {place: pixels for place, pixels in loaded if not isinstance(pixels, str)}
            failures |= {place: reason for place, reason in loaded if isinstance(reason, str)}
            places += read
            vectors.append(encoder.embed(list(read.values())))
            advance(len(loaded))
            if len(vectors) == _BATCHES_PER_PART or loaded[-1][0] == len(originals) - 1:
                yield np.array(places, np.int64), np.concatenate(vectors), failures
                places, vectors, failures = [], [], {}
