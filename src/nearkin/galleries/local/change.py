"""Writing to a gallery's database."""

import json
import secrets
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nearkin.galleries.backend import (
    ATTACHMENTS,
    Attachment,
    Change,
    ChangeKind,
    Entry,
    Event,
    Filter,
    Integers,
    Json,
    Memo,
    Neighbours,
    NewImages,
    Result,
    State,
    StoredModel,
    Vectors,
    detector_name,
)
from nearkin.galleries.labels import group_of, identity_of, spelled
from nearkin.galleries.local.caches import chunks_of
from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.header import OWNER, Header, HeldFile, HeldModel, write_header
from nearkin.galleries.local.heap import NO_BLOB, checksum, vector_kind
from nearkin.galleries.local.tables import (
    IDENTITIES,
    IMAGES,
    LISTED,
    MEMOS,
    TALLIES,
    Rows,
    create_tables,
)
from nearkin.galleries.local.view import SqliteView, Surroundings
from nearkin.galleries.nearest import in_chunks, nearer, no_neighbours
from nearkin.galleries.storing import (
    ENROLLED,
    PILE_NUMBERS,
    entry_bytes,
    marks_of,
    marks_of_record,
)

_CACHE_BYTES_PER_IMAGE = 64  # holds the lists by identity, which each add writes all over
_LEAST_CACHE_BYTES = 1 << 24
_COMPARED_AT_A_TIME = 1 << 15


class SqliteChange(SqliteView, Change):
    """Attributes:
    erased: the ids that it has erased, but for photos to review.
    outdates_caches: whether it counts among the `erasures`.
    """

    def __init__(self, connection: Connection, header: Header, around: Surroundings) -> None:
        super().__init__(connection, header, around)
        self.by, self.facts = "", {}
        self.erased: list[int] = []
        self.outdates_caches = False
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
        has_written = self.connection.rows_written != self._rows_written
        return not has_written and self.header == self._before.header

    def commit(self, kind: ChangeKind) -> None:
        """With the new state, and its line of history."""
        if kind != "queue":
            erasures = self.state.erasures + self.outdates_caches
            self._update(change=self._number, token=secrets.token_hex(8), erasures=erasures)
            event = json.dumps(Event(self._number, time.time(), kind, self.by, self.facts)).encode()
            self.connection.run(
                "INSERT INTO history VALUES (?, ?, ?, ?)",
                *(self._number, self.state.token, checksum(self._number, event), event),
            )
        wasted = self.header.wasted + self.heap.wasted
        self.header = replace(self.header, last_blob=self.heap.last, wasted=wasted)
        write_header(self.connection, self.header)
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
        self._insert(ids, images, ENROLLED)
        self._update(next_id=next_id, uncalibrated=state.uncalibrated + count)
        return ids

    def set_aside(
        self, pile: Literal["strangers", "review"], images: NewImages, ids: Integers | None = None
    ) -> Integers:
        first = self.header.next_aside
        if ids is None:
            ids = first - np.arange(len(images.entries))
        self._insert(ids, images, PILE_NUMBERS[pile])
        self.header = replace(self.header, next_aside=int(ids.min(initial=first + 1)) - 1)
        return ids

    def set_binned(self, ids: Integers, is_binned: bool) -> None:
        source, target = (ENROLLED, PILE_NUMBERS["bin"])[:: 1 if is_binned else -1]
        for chunk in in_chunks(np.unique(ids)):
            rows = self.rows(chunk)
            if len(rows := rows[rows["pile"] == source]):
                self._mark(rows["id"], self.entries(rows["id"]), -1 if is_binned else 1)
                self._recount(rows, "pile", target)
                self._update(uncalibrated=self.state.uncalibrated + len(rows))
                self.outdates_caches, self._is_indexed = True, False

    def skip_to(self, next_id: int) -> None:
        self._note_erased(np.arange(self.state.next_id, next_id))
        self._update(next_id=max(next_id, self.state.next_id))

    def erase(self, ids: Integers) -> None:
        for chunk in in_chunks(np.unique(ids)):
            rows = self.rows(chunk)
            enrolled = chunk[rows["pile"] == ENROLLED]
            self._mark(enrolled, self.entries(enrolled), -1)
            self._count_in(rows, {}, -1)
            self.heap.erase(
                [blob for name in ("entry", *ATTACHMENTS) for blob in rows[name].tolist()]
            )
            IMAGES.delete(self.connection, chunk)
            for space in {held.space for held in self.header.models.values()}:
                self._erase_vectors(f"space = {space:d} AND image IN {LISTED}", str(chunk.tolist()))
            self._erase_from_memos(chunk)
            self._note_erased(chunk[chunk >= 0])
            self._update(uncalibrated=self.state.uncalibrated + len(enrolled))
            self.erased += chunk[rows["pile"] != PILE_NUMBERS["review"]].tolist()
            self.outdates_caches |= bool(self.erased)
            self._is_indexed &= not (chunk >= 0).any()

    def relabel(self, ids: Integers, label: str) -> None:
        rows = self.rows(np.unique(ids))
        rows = rows[rows["identity"] != identity_of(label)]
        self._recount(rows, "identity", identity_of(label), label)
        self._update(uncalibrated=self.state.uncalibrated + int((rows["pile"] == ENROLLED).sum()))

    def set_records(self, records: Mapping[int, Json | None]) -> None:
        rows = self.identity_rows(np.array(list(records), np.int64))
        rows = rows[rows["label"] != NO_BLOB]
        self._erase_records(rows)
        new = [records[identity] for identity in rows["id"].tolist()]
        contents = [None if record is None else json.dumps(record).encode() for record in new]
        rows["record"] = self.heap.put("record", rows["id"].tolist(), contents)
        IDENTITIES.put(self.connection, rows)
        self._mark_records(rows, new, 1)
        self._note_columns(field for record in new for field in record or ())

    def remember(self, memos: Sequence[Memo]) -> None:
        contents = [json.dumps(memo.content).encode() for memo in memos]
        blobs = self.heap.put("memo", [self._number] * len(memos), contents)
        self.connection.run_for_each(
            "INSERT INTO memo_images VALUES (?, ?)",
            ((b, n) for b, memo in zip(blobs, memos, strict=True) for n in memo.ids.tolist()),
        )
        rows = MEMOS.blank(np.array(blobs, np.int64))
        rows["change"] = self._number
        rows["images"] = [len(memo.ids) for memo in memos]
        rows["sum_of_ids"] = [memo.ids.sum() for memo in memos]
        MEMOS.put(self.connection, rows)

    def set_detector(self, file: Path | None) -> None:
        name = "" if file is None else detector_name(file)
        if name == self.state.detector:
            return
        if self.header.detector is not None:
            self.heap.erase(self.header.detector.chunks)
        self.header = replace(self.header, detector=None if file is None else self._keep(file))
        self._update(detector=name)

    def relocate(self, ids: Integers, root: str) -> None:
        for chunk in in_chunks(ids):
            after = [entry._replace(root=root) for entry in self.entries(chunk)]
            enrolled = chunk[self.are_enrolled(chunk)]
            self._mark(enrolled, self.entries(enrolled), -1)
            self._replace_blobs("entry", chunk, list(map(entry_bytes, after)))
            self._mark(enrolled, self.entries(enrolled), 1)

    def attach(self, kind: Attachment, ids: Integers, contents: Sequence[bytes | None]) -> None:
        self._replace_blobs(kind, ids, contents)

    def set_calibration(self, calibration: Json, uncalibrated: int = 0) -> None:
        held = self.header.current
        self.heap.erase([held.calibration])
        (blob,) = self.heap.put("calibration", [OWNER], [json.dumps(calibration).encode()])
        self._hold(replace(held, calibration=blob))
        self._update(uncalibrated=uncalibrated)

    def stage(self, model: StoredModel, file: Path) -> None:
        self._hold(HeldModel(model, self.header.next_space, self._keep(file)))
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
            if new.space != old.space:
                self._erase_vectors("space = ?", new.space)
            new = replace(new, space=old.space)
        elif len(self.staged_ids(model)) != self.state.images + len(self.aside()):
            raise ValueError("Each image, also in a pile, needs a vector of the new model.")
        calibration = self.calibration()
        for held in self.header.models.values():
            if held.model not in (old.model, model):
                self.heap.erase([*held.file.chunks, held.calibration])
                if held.space not in (old.space, new.space):
                    self._erase_vectors("space = ?", held.space)
        models = {old.model.name: old, model.name: new}
        self.header = replace(self.header, models=models, previous=old.model.name)
        self._update(model=model)
        self._is_indexed &= new.space == old.space
        if calibration is not None:
            self.set_calibration(calibration, self.state.uncalibrated)

    def _remembering(self, key: object, compute: Callable[[], Result]) -> Result:
        return compute()

    def _update(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)
        self.header = replace(self.header, state=self.state)

    def _hold(self, held: HeldModel) -> None:
        self.header = replace(self.header, models=self.header.models | {held.model.name: held})

    def _keep(self, file: Path) -> HeldFile:
        whole, chunks = 0, []
        for chunk in chunks_of(file):
            whole = zlib.crc32(chunk, whole)
            chunks += self.heap.put("model", [OWNER], [chunk])
        return HeldFile(whole, chunks)

    def _insert(self, ids: Integers, images: NewImages, pile: int) -> None:
        entries, owners = images.entries, ids.tolist()
        identities = {label: identity_of(label) for label in {e.record.label for e in entries}}
        self._put_vectors(self.header.current.space, ids, images.vectors)
        rows = IMAGES.blank(ids)
        rows["pile"] = pile
        rows["identity"] = [identities[entry.record.label] for entry in entries]
        rows["occasion"] = [group_of(entry.record.group) for entry in entries]
        rows["entry"] = self.heap.put("entry", owners, list(map(entry_bytes, entries)))
        for kind, contents in images.attachments.items():
            rows[kind] = self.heap.put(kind, owners, contents)
        self._count_in(rows, {number: label for label, number in identities.items()}, 1)
        IMAGES.put(self.connection, rows)
        described = np.flatnonzero((rows["entry"] != NO_BLOB) & (pile == ENROLLED))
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

    def _recount(self, before: Rows, column: str, value: int, label: str = "") -> None:
        """They are counted in before they are counted out, or their identity might go meanwhile."""
        after = before.copy()
        after[column] = value
        self._count_in(after, {identity_of(label): label}, 1)
        IMAGES.put(self.connection, after)
        self._count_in(before, {}, -1)

    def _count_in(self, images: Rows, labels: dict[int, str], sign: int) -> None:
        """Count images in or out. An identity comes with its first one, and goes with its last."""
        identities, owners = np.unique(images["identity"], return_inverse=True)
        rows = self.identity_rows(identities, must_exist=sign < 0)
        labels_before = np.count_nonzero(rows["images"])
        is_enrolled = images["pile"] == ENROLLED
        rows["images"] += sign * np.bincount(owners[is_enrolled], minlength=len(rows))
        rows["aside"] += sign * np.bincount(owners[~is_enrolled], minlength=len(rows))

        is_new = rows["label"] == NO_BLOB
        new = identities[is_new].tolist()
        names = [labels[number] for number in new]
        rows["label"][is_new] = self.heap.put("label", new, [name.encode() for name in names])
        rows["is_odd"][is_new] = [spelled(name) != name for name in names]
        is_gone = rows["images"] + rows["aside"] == 0
        self._erase_records(rows[is_gone])
        self.heap.erase(rows["label"][is_gone].tolist())
        IDENTITIES.delete(self.connection, identities[is_gone])
        IDENTITIES.put(self.connection, rows[~is_gone])
        piles = {
            pile: getattr(self.state, pile) + sign * int((images["pile"] == number).sum())
            for pile, number in PILE_NUMBERS.items()
        }
        self._update(
            **piles,
            images=self.state.images + sign * int(is_enrolled.sum()),
            labels=self.state.labels + int(np.count_nonzero(rows["images"]) - labels_before),
        )

    def _mark(self, ids: Integers, entries: Sequence[Entry], sign: int) -> None:
        """Give enrolled images their marks, or take them away."""
        marked = zip(ids.tolist(), entries, strict=True)
        self._tally(sorted((mark, n) for n, entry in marked for mark in marks_of(entry)), sign)
        self._note_columns(name for entry in entries for name in entry.other_cells)

    def _mark_records(self, identities: Rows, records: Sequence[Json | None], sign: int) -> None:
        marked = zip(identities["record"].tolist(), records, strict=True)
        pairs = ((mark, blob) for blob, record in marked for mark in marks_of_record(record or {}))
        self._tally(sorted(pairs), sign)

    def _erase_records(self, identities: Rows) -> None:
        if len(identities := identities[identities["record"] != NO_BLOB]):
            self._mark_records(identities, self.records(identities["id"]), -1)
            self.heap.erase(identities["record"].tolist())

    def _note_columns(self, names: Iterable[str]) -> None:
        self.header = replace(self.header, columns=sorted({*names, *self.header.columns}))

    def _tally(self, pairs: list[tuple[int, int]], sign: int) -> None:
        """Of a mark and an id, in sorted order."""
        if not pairs:
            return
        if sign > 0:
            self.connection.run_for_each("INSERT INTO marks VALUES (?, ?)", pairs)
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

    def _erase_from_memos(self, ids: Integers) -> None:
        theirs, listed = f"FROM memo_images WHERE image IN {LISTED}", str(ids.tolist())
        tallies = self._numbers(f"SELECT memo, count(*), sum(image) {theirs} GROUP BY memo", listed)
        memos, counts, sums = tallies.reshape(-1, 3).T
        self.connection.run(f"DELETE {theirs}", listed)
        rows, is_found = MEMOS.get(self.connection, memos)
        if not is_found.all():
            raise self.connection.damaged("a memo is missing from its history")
        rows["images"] -= counts
        rows["sum_of_ids"] -= sums
        is_gone = rows["images"] == 0
        self.heap.erase(memos[is_gone].tolist())
        MEMOS.delete(self.connection, memos[is_gone])
        MEMOS.put(self.connection, rows[~is_gone])
