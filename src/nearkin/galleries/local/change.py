"""Writing to a gallery's database."""

import json
import secrets
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.galleries.backend import (
    ATTACHMENTS,
    Attachment,
    Change,
    ChangeKind,
    Entry,
    Filter,
    Integers,
    Json,
    Neighbours,
    NewImages,
    Result,
    State,
    StoredModel,
    Vectors,
)
from nearkin.galleries.labels import group_of, identity_of, spelled
from nearkin.galleries.local.caches import chunks_of
from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.header import OWNER, Header, HeldModel, write_header
from nearkin.galleries.local.heap import NO_BLOB, vector_kind
from nearkin.galleries.local.tables import (
    IDENTITIES,
    IMAGES,
    LISTED,
    TALLIES,
    Rows,
    create_tables,
    marks_of,
)
from nearkin.galleries.local.view import SqliteView, Surroundings, entry_bytes
from nearkin.galleries.nearest import in_chunks, nearer, no_neighbours

_CACHE_BYTES_PER_IMAGE = 64  # holds the lists by identity, which each add writes all over
_LEAST_CACHE_BYTES = 1 << 24
_COMPARED_AT_A_TIME = 1 << 15


class SqliteChange(SqliteView, Change):
    """Attributes:
    erased: the ids that it has erased.
    """

    def __init__(self, connection: Connection, header: Header, around: Surroundings) -> None:
        super().__init__(connection, header, around)
        self.erased: list[int] = []
        self._before = SqliteView(connection, header, around)
        self._is_indexed = True  # whether the index can speak for the images that were there
        self._number = header.state.change + 1
        self._rows_written = connection.rows_written

    @classmethod
    def first(
        cls, connection: Connection, model: StoredModel, file: Path, around: Surroundings
    ) -> "SqliteChange":
        """In an empty file."""
        connection.run("BEGIN")
        create_tables(connection)
        change = cls(connection, Header(State(model, 0, ""), {}, []), around)
        change._is_indexed = False
        change.stage(model, file)
        return change

    def following(self) -> "SqliteChange":
        """The next change to a database that is still being built."""
        self.connection.run("BEGIN")
        change = SqliteChange(self.connection, self.header, self._around)
        change._is_indexed = False
        return change

    @property
    def is_empty(self) -> bool:
        return self.connection.rows_written == self._rows_written

    def commit(self, kind: ChangeKind) -> None:
        """With the new state, and its line of history."""
        erasures = self.state.erasures + bool(self.erased)
        self._update(change=self._number, token=secrets.token_hex(8), erasures=erasures)
        wasted = self.header.wasted + self.heap.wasted
        self.header = replace(self.header, last_blob=self.heap.last, wasted=wasted)
        write_header(self.connection, self.header)
        state = self.state
        self.connection.run(
            "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)",
            *(state.change, state.token, time.time(), kind, state.next_id, state.model.name),
        )
        self.connection.run("COMMIT")

    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> Neighbours:
        """The index takes only what is committed, so each vector that it lacks is compared."""
        ids = self.ids(where)
        found = no_neighbours(len(queries), k)
        if self._is_indexed and not where:
            found = self._before.nearest(queries, k)
            ids = ids[ids >= self._before.state.next_id]
        chunks = in_chunks(ids, _COMPARED_AT_A_TIME)
        nearer(found, queries, ((chunk, self.vectors(chunk)) for chunk in chunks))
        return found

    def add(self, images: NewImages, ids: Integers | None = None) -> Integers:
        count, state = len(images.entries), self.state
        if ids is None:
            ids = np.arange(count) + state.next_id
        next_id = int(ids[-1]) + 1 if count else state.next_id
        self._note_erased(np.setdiff1d(np.arange(state.next_id, next_id), ids, assume_unique=True))
        cache = max(_LEAST_CACHE_BYTES, _CACHE_BYTES_PER_IMAGE * (state.images + count))
        self.connection.set(cache_size=-(cache >> 10))
        self._insert(ids, images)
        self._update(next_id=next_id, uncalibrated=state.uncalibrated + count)
        return ids

    def add_strangers(self, images: NewImages) -> Integers:
        first = self.header.next_stranger
        ids = first - np.arange(len(images.entries))
        self._insert(ids, images)
        self.header = replace(self.header, next_stranger=first - len(ids))
        return ids

    def skip_to(self, next_id: int) -> None:
        self._note_erased(np.arange(self.state.next_id, next_id))
        self._update(next_id=max(next_id, self.state.next_id))

    def erase(self, ids: Integers) -> None:
        for chunk in in_chunks(np.unique(ids)):
            rows, enrolled = self.rows(chunk), chunk[chunk >= 0]
            self._mark(enrolled, self.entries(enrolled), -1)
            self._count_in(rows, {}, -1)
            self.heap.erase(
                [blob for name in ("entry", *ATTACHMENTS) for blob in rows[name].tolist()]
            )
            IMAGES.delete(self.connection, chunk)
            for space in {held.space for held in self.header.models.values()}:
                self._erase_vectors(f"space = {space:d} AND image IN {LISTED}", str(chunk.tolist()))
            self._erase_former_labels(chunk)
            self._note_erased(enrolled)
            self._update(uncalibrated=self.state.uncalibrated + len(enrolled))
            self.erased += chunk.tolist()
            self._is_indexed &= not len(enrolled)

    def relabel(self, old: str, new: str) -> None:
        ids = self.all_members(np.array([identity_of(old)]))
        if old == new or not len(ids):
            return
        (former,) = self.heap.put("former label", [self._number], [old.encode()])
        self.connection.run_for_each(
            "INSERT OR IGNORE INTO former_labels VALUES (?, ?, ?)",
            ((number, self._number, former) for number in ids.tolist()),
        )
        self._erase_unused_former_labels([former])
        rows = self.rows(ids)
        self._count_in(rows, {}, -1)
        rows["identity"] = identity_of(new)
        self._count_in(rows, {identity_of(new): new}, 1)
        IMAGES.put(self.connection, rows)
        self._update(uncalibrated=self.state.uncalibrated + int((ids >= 0).sum()))

    def relocate(self, ids: Integers, root: str) -> None:
        for chunk in in_chunks(ids):
            before = self.entries(chunk)
            after = [entry._replace(root=root) for entry in before]
            self._mark(chunk, before, -1)
            self._mark(chunk, after, 1)
            self._replace_blobs("entry", chunk, list(map(entry_bytes, after)))

    def attach(self, kind: Attachment, ids: Integers, contents: Sequence[bytes | None]) -> None:
        self._replace_blobs(kind, ids, contents)

    def set_calibration(self, calibration: Json, uncalibrated: int = 0) -> None:
        held = self.header.current
        self.heap.erase([held.calibration])
        (blob,) = self.heap.put("calibration", [OWNER], [json.dumps(calibration).encode()])
        self._hold(replace(held, calibration=blob))
        self._update(uncalibrated=uncalibrated)

    def stage(self, model: StoredModel, file: Path) -> None:
        checksum, chunks = 0, []
        for chunk in chunks_of(file):
            checksum = zlib.crc32(chunk, checksum)
            chunks += self.heap.put("model", [OWNER], [chunk])
        self._hold(HeldModel(model, self.header.next_space, checksum, chunks))
        self.header = replace(self.header, next_space=self.header.next_space + 1)

    def stage_vectors(self, model: StoredModel, ids: Integers, vectors: Vectors) -> None:
        space = self.header.models[model.name].space
        done = self._numbers(
            f"SELECT image FROM vectors WHERE space = ? AND image IN {LISTED}",
            *(space, str(ids.tolist())),
        )
        is_wanted = IMAGES.get(self.connection, ids)[1] & ~np.isin(ids, done)
        self._put_vectors(space, ids[is_wanted], vectors[is_wanted])

    def switch_to(self, model: StoredModel, keep_vectors: bool = False) -> None:
        old, new = self.header.current, self.header.models[model.name]
        if keep_vectors:
            self._erase_vectors("space = ?", new.space)
            new = replace(new, space=old.space)
        elif len(self.staged_ids(model)) != self.state.images + self.state.strangers:
            raise ValueError("Each image and stranger needs a vector of the new model.")
        calibration = self.calibration()
        for held in self.header.models.values():
            if held.model not in (old.model, model):
                self.heap.erase([*held.chunks, held.calibration])
                if held.space != old.space:
                    self._erase_vectors("space = ?", held.space)
        models = {old.model.name: old, model.name: new}
        self.header = replace(self.header, models=models, previous=old.model.name)
        self._update(model=model)
        self._is_indexed &= keep_vectors
        if calibration is not None:
            self.set_calibration(calibration, self.state.uncalibrated)

    def _remembering(self, key: object, compute: Callable[[], Result]) -> Result:
        return compute()

    def _update(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)
        self.header = replace(self.header, state=self.state)

    def _hold(self, held: HeldModel) -> None:
        self.header = replace(self.header, models=self.header.models | {held.model.name: held})

    def _insert(self, ids: Integers, images: NewImages) -> None:
        entries, owners = images.entries, ids.tolist()
        identities = {label: identity_of(label) for label in {e.record.label for e in entries}}
        self._put_vectors(self.header.current.space, ids, images.vectors)
        rows = IMAGES.blank(ids)
        rows["identity"] = [identities[entry.record.label] for entry in entries]
        rows["occasion"] = [group_of(entry.record.group) for entry in entries]
        rows["entry"] = self.heap.put("entry", owners, list(map(entry_bytes, entries)))
        for kind, contents in images.attachments.items():
            rows[kind] = self.heap.put(kind, owners, contents)
        self._count_in(rows, {number: label for label, number in identities.items()}, 1)
        IMAGES.put(self.connection, rows)
        described = np.flatnonzero(rows["entry"] != NO_BLOB)
        self._mark(ids[described], [entries[place] for place in described.tolist()], 1)

    def _put_vectors(self, space: int, ids: Integers, vectors: Vectors) -> None:
        owners = ids.tolist()
        contents = [row.tobytes() for row in vectors.astype("<f4", copy=False)]
        blobs = self.heap.put(vector_kind(space), owners, contents)
        self.connection.run_for_each(
            f"INSERT INTO vectors VALUES ({space:d}, ?, ?)", zip(owners, blobs, strict=True)
        )

    def _erase_vectors(self, condition: str, value: object) -> None:
        blobs = self._numbers(f"SELECT vector FROM vectors WHERE {condition}", value)
        for chunk in in_chunks(blobs):
            self.heap.erase(chunk.tolist())
        self.connection.run(f"DELETE FROM vectors WHERE {condition}", value)

    def _replace_blobs(self, column: str, ids: Integers, contents: Sequence[bytes | None]) -> None:
        rows = self.rows(ids)
        self.heap.erase(rows[column].tolist())
        rows[column] = self.heap.put(column, ids.tolist(), contents)
        IMAGES.put(self.connection, rows)

    def _count_in(self, images: Rows, labels: dict[int, str], sign: int) -> None:
        """Count images in or out. An identity comes with its first one, and goes with its last."""
        identities, owners = np.unique(images["identity"], return_inverse=True)
        rows = self.identity_rows(identities, must_exist=sign < 0)
        labels_before = np.count_nonzero(rows["images"])
        is_enrolled = images["id"] >= 0
        rows["images"] += sign * np.bincount(owners[is_enrolled], minlength=len(rows))
        rows["strangers"] += sign * np.bincount(owners[~is_enrolled], minlength=len(rows))

        is_new = rows["label"] == NO_BLOB
        new = identities[is_new].tolist()
        names = [labels[number] for number in new]
        rows["label"][is_new] = self.heap.put("label", new, [name.encode() for name in names])
        rows["is_odd"][is_new] = [spelled(name) != name for name in names]
        is_gone = rows["images"] + rows["strangers"] == 0
        self.heap.erase(rows["label"][is_gone].tolist())
        IDENTITIES.delete(self.connection, identities[is_gone])
        IDENTITIES.put(self.connection, rows[~is_gone])
        self._update(
            images=self.state.images + sign * int(is_enrolled.sum()),
            strangers=self.state.strangers + sign * int((~is_enrolled).sum()),
            labels=self.state.labels + int(np.count_nonzero(rows["images"]) - labels_before),
        )

    def _mark(self, ids: Integers, entries: Sequence[Entry], sign: int) -> None:
        """Give enrolled images their marks, or take them away."""
        enrolled = [pair for pair in zip(ids.tolist(), entries, strict=True) if pair[0] >= 0]
        pairs = sorted((mark, number) for number, entry in enrolled for mark in marks_of(entry))
        if not pairs:
            return
        if sign > 0:
            self.connection.run_for_each("INSERT INTO marks VALUES (?, ?)", pairs)
            names = {name for _, entry in enrolled for name in entry.other_cells}
            self.header = replace(self.header, columns=sorted(names.union(self.header.columns)))
        else:
            self.connection.run_for_each("DELETE FROM marks WHERE mark = ? AND image = ?", pairs)
        marks, images = np.array(pairs, np.int64).T
        distinct, firsts, counts = np.unique(marks, return_index=True, return_counts=True)
        tallies = TALLIES.get(self.connection, distinct)[0]
        tallies["images"] += sign * counts
        tallies["sum_of_ids"] += sign * np.add.reduceat(images, firsts)
        TALLIES.delete(self.connection, distinct[tallies["images"] == 0])
        TALLIES.put(self.connection, tallies[tallies["images"] != 0])

    def _note_erased(self, ids: Integers) -> None:
        rows = ((number, self._number) for number in ids.tolist())
        self.connection.run_for_each("INSERT INTO erased VALUES (?, ?)", rows)

    def _erase_former_labels(self, ids: Integers) -> None:
        theirs, listed = f"FROM former_labels WHERE image IN {LISTED}", str(ids.tolist())
        blobs = self._numbers(f"SELECT DISTINCT label {theirs}", listed)
        self.connection.run(f"DELETE {theirs}", listed)
        self._erase_unused_former_labels(blobs.tolist())

    def _erase_unused_former_labels(self, blobs: list[int]) -> None:
        unused = self._numbers(
            "SELECT value FROM json_each(?) "
            "WHERE NOT EXISTS (SELECT 1 FROM former_labels WHERE label = value)",
            str(blobs),
        )
        self.heap.erase(unused.tolist())
