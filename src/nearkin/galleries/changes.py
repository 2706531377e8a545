"""Changing a gallery so that a crash at any moment leaves all of the change or none of it.

New rows go into the table and new index files are written, which no reader looks at. Replacing the
manifest then commits. Only after that does the table follow removals and new labels. Whoever next
takes the lock finishes or undoes what a killed writer left.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.errors import NearkinError
from nearkin.files import remove_partial_files, sync
from nearkin.galleries.manifest import (
    DETAILS_FILE,
    INDEX_FOLDER,
    STAGING_FOLDER,
    TABLES_FOLDER,
    Manifest,
    read_manifest,
    write_manifest,
)
from nearkin.galleries.rows import (
    RECORDS,
    REMOVED,
    Integers,
    identity_of,
    map_rows,
    numbers_of,
    vectors_of,
    with_column,
)
from nearkin.galleries.segment import Segment
from nearkin.galleries.segment_writing import SegmentWriter, erase_removed_vectors, write_records
from nearkin.galleries.snapshot import Follower, Snapshot
from nearkin.galleries.store import Store, StoreError, create_store, open_store, table_folder
from nearkin.galleries.threshold import calibrate
from nearkin.locks import holding
from nearkin.outputs import LOCK_FILE
from nearkin.progress import log, progress

_QUIET_WAIT_SECONDS = 2
_STALE_SHARE = 0.05  # of the images or labels; when more have changed, the threshold is set again
_BLANK = {**dict.fromkeys(RECORDS.names, ""), "id": REMOVED, "identity": 0}


@contextmanager
def writers_lock(folder: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, it may raise `TimeoutError`."""
    with ExitStack() as held:
        try:
            held.enter_context(holding(folder / LOCK_FILE, _QUIET_WAIT_SECONDS if wait else 0))
        except TimeoutError:
            if not wait:
                raise
            log.info(f"Waiting for another change to {folder}.")
            held.enter_context(holding(folder / LOCK_FILE))
        yield


@contextmanager
def changing(follower: Follower) -> Iterator["Change"]:
    """What the block does to the change is committed if it succeeds."""
    folder = follower.folder
    with writers_lock(folder):
        after = before = read_manifest(folder)
        try:
            after = before = _settle(follower)
            change = Change(follower, before)
            yield change
            after = change.finish()
            if after != before:
                write_manifest(folder, after)
        except (OSError, StoreError) as error:
            if after != before and read_manifest(folder) == after:
                raise NearkinError(
                    f"The change to {folder} was made, but a power cut may undo it. {error}"
                ) from error
            with suppress(OSError, NearkinError):  # on a full disk, this gives the room back
                _settle(follower)
            raise NearkinError(f"Cannot change {folder}, which is as it was. {error}") from error
        try:
            _settle(follower)
        except (OSError, StoreError) as error:
            log.warning(
                f"The change to {folder} holds, but what it replaced or removed stays on the disk "
                f"until the next change. {error}"
            )


def reindex(follower: Follower) -> None:
    """Replace all segments with one that is read from the table."""
    with changing(follower) as change:
        change.update(segments=())
        store = open_store(follower.folder, change.manifest.table)
        with progress("Reading the table", len(store)) as advance:
            for rows in store.read([*RECORDS.names, "vector"]):
                change.index_rows(rows)
                advance(len(rows))


class Change:
    """Attributes:
    manifest: with the change so far, apart from added rows.
    must_calibrate: set it to have the threshold set again, however little has changed.
    """

    def __init__(self, follower: Follower, manifest: Manifest) -> None:
        self.manifest = manifest
        self.must_calibrate = False
        self._follower = follower
        self._folder = follower.folder / INDEX_FOLDER
        self._store = open_store(follower.folder, manifest.table)
        self._added = SegmentWriter(self._folder, manifest.dim)

    def snapshot(self) -> Snapshot:
        return self._follower.snapshot_of(self.manifest)

    def update(self, **fields: Any) -> None:
        self.manifest = replace(self.manifest, **fields)

    def add(self, rows: pa.Table) -> Integers:
        """Returns their ids."""
        ids = np.arange(len(rows)) + self.manifest.next_id
        self.carry_over(with_column(rows, "id", ids))
        self.update(next_id=self.manifest.next_id + len(rows))
        return ids

    def carry_over(self, rows: pa.Table) -> None:
        """Add rows that have their ids."""
        if len(rows):
            self._store.append(rows)
            self.index_rows(rows)

    def index_rows(self, rows: pa.Table) -> None:
        """For rows that the table has."""
        self._added.append(rows, vectors_of(rows))
        self.update(changes=self.manifest.changes + len(rows))

    def start_table(self, table: str, dim: int) -> Store:
        """Begin again with no rows. Returns the former table."""
        former = self._store
        self._store = create_store(self._follower.folder, table, dim)
        self._added = SegmentWriter(self._folder, dim)
        self.update(table=table, dim=dim, segments=())
        return former

    def remove(self, rows: Integers) -> None:
        """An identity that played a stranger before it was enrolled leaves those too."""
        if (strangers := self.strangers()) is not None:
            removed = self.snapshot().index.identities[rows]
            is_removed = np.isin(numbers_of(strangers, "identity"), removed)
            if is_removed.any():
                self.set_strangers(strangers.filter(~is_removed))
        self.update(to_erase=self._rewrite(rows, _BLANK))

    def relabel(self, rows: Integers, label: str) -> None:
        ids = self._rewrite(rows, {"label": label, "identity": identity_of(label)})
        self.update(to_relabel={label: ids})

    def strangers(self) -> pa.Table | None:
        return map_rows(self._folder / self.manifest.strangers) if self.manifest.strangers else None

    def set_strangers(self, rows: pa.Table | None) -> None:
        self.update(strangers=write_records(self._folder, rows) if rows else None)
        self.must_calibrate = True

    def finish(self) -> Manifest:
        self._merge_segments()
        sync(self._folder)
        snapshot = self.snapshot()
        index = snapshot.index
        labels = len(np.unique(index.identities[index.ids != REMOVED]))
        self.update(images=int((index.ids != REMOVED).sum()), labels=labels)
        if self.must_calibrate or self._is_stale():
            rate = self.manifest.calibration.false_accept_rate
            calibration = calibrate(index, snapshot.encoder().metadata, rate, self.strangers())
            self.update(calibration=calibration, changes=0)
        return self.manifest

    def _is_stale(self) -> bool:
        manifest = self.manifest
        new_labels = abs(manifest.labels - manifest.calibration.enrolled_labels)
        return (
            manifest.changes > _STALE_SHARE * manifest.images
            or new_labels > _STALE_SHARE * manifest.labels
        )

    def _rewrite(self, rows: Integers, cells: dict[str, Any]) -> list[int]:
        """Give some records new cells, in new files. Returns their ids."""
        from pyarrow import compute  # slow to import

        index = self.snapshot().index
        rewritten = {}
        for segment, _, own_rows in index.by_segment(rows):
            is_changed = np.zeros(len(segment), bool)
            is_changed[own_rows] = True
            records = segment.records
            for name, value in cells.items():
                column = compute.if_else(is_changed, value, records[name])
                records = records.set_column(RECORDS.get_field_index(name), name, column)
            name = write_records(self._folder, records)
            rewritten[segment.files] = segment.files._replace(records=name)
        self.update(
            segments=tuple(rewritten.get(files, files) for files in self.manifest.segments),
            changes=self.manifest.changes + len(rows),
        )
        return index.ids[rows].tolist()  # type: ignore[no-any-return]

    def _merge_segments(self) -> None:
        """Each segment stays over twice the size of the next, so there are few of them."""
        kept: list[Segment] = []
        for segment in self.snapshot().index.segments:
            if 2 * len(segment.live_rows) > len(segment):
                kept.append(segment)
            else:
                self._added.absorb(segment)
        while kept and len(kept[-1].live_rows) <= 2 * self._added.rows:
            self._added.absorb(kept.pop())
        added = [self._added.finish()] if self._added.rows else []
        self.update(segments=(*(segment.files for segment in kept), *added))


def _settle(follower: Follower) -> Manifest:
    """Make the folder hold just what the manifest says. It may be cut short, and run again."""
    folder = follower.folder
    manifest = read_manifest(folder)
    _remove_unlisted_files(folder, manifest)
    store = open_store(folder, manifest.table)
    for label, ids in manifest.to_relabel.items():
        store.relabel(ids, label)
    if manifest.to_erase or len(store) > manifest.images:
        store.erase(manifest.to_erase, manifest.next_id)
    if manifest.to_erase:
        _erase_from_index(follower.snapshot_of(manifest))
    if manifest.to_erase or manifest.to_relabel:
        manifest = replace(manifest, to_erase=[], to_relabel={})
        write_manifest(folder, manifest)
    store.tidy()
    return manifest


def _remove_unlisted_files(folder: Path, manifest: Manifest) -> None:
    remove_partial_files(folder)
    listed = {manifest.model, *manifest.index_files()}
    (folder / INDEX_FOLDER).mkdir(exist_ok=True)
    models = (path for kind in ("onnx", "safetensors") for path in folder.glob(f"model-*.{kind}"))
    for path in (*models, *(folder / INDEX_FOLDER).iterdir()):
        if path.name not in listed:
            with suppress(PermissionError):  # on Windows, while a reader has it open
                path.unlink()
    for path in (folder / TABLES_FOLDER).glob("*.lance"):
        if path != table_folder(folder, manifest.table):
            shutil.rmtree(path)


def _erase_from_index(snapshot: Snapshot) -> None:
    folder, manifest = snapshot.folder, snapshot.manifest
    for segment in snapshot.index.segments:
        erase_removed_vectors(folder / INDEX_FOLDER, segment, manifest.dim)
    remove_partial_files(folder / STAGING_FOLDER)
    for path in (folder / STAGING_FOLDER).glob("*.arrow"):  # an upgrade embeds those again
        if np.isin(numbers_of(map_rows(path), "id"), manifest.to_erase).any():
            path.unlink()
    if (folder / DETAILS_FILE).exists():
        from nearkin.galleries.details import erase_removed_details  # needs PyTorch

        erase_removed_details(snapshot)
