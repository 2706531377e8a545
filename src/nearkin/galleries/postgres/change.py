"""Writing to a gallery, as the one writer whose turn it is."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nearkin.galleries.backend import (
    Attachment,
    Change,
    ChangeKind,
    Entry,
    Event,
    Integers,
    Json,
    Memo,
    NewImages,
    Result,
    StoredModel,
    Vectors,
    detector_name,
    field_texts,
)
from nearkin.galleries.labels import group_of, identity_of, spelled
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.postgres import files
from nearkin.galleries.postgres.schema import Header, HeldModel, Indexes, write_header
from nearkin.galleries.postgres.session import Session, packed
from nearkin.galleries.postgres.view import PostgresView, Rows, Surroundings
from nearkin.galleries.storing import ENROLLED, PILE_NUMBERS, entry_bytes, marks_of, marks_of_record

_RECEIPTS_KEPT = 100_000

_IMAGES = {
    "id": "int8",
    "pile": "int2",
    "identity": "int8",
    "occasion": "int8",
    "entry": "bytea",
}
_VECTORS = {
    "space": "int8",
    "image": "int8",
    "is_enrolled": "bool",
    "identity": "int8",
    "marks": "int8[]",
    "vector": "bytea",
}
_ATTACHMENTS = {"image": "int8", "kind": "text", "content": "bytea"}
_MEMOS = {"id": "int8", "change": "int8", "content": "text"}
_MEMO_IMAGES = {"memo": "int8", "image": "int8"}


class PostgresChange(PostgresView, Change):
    """Attributes:
    receipt: a random text that is committed with it.
    """

    def __init__(
        self, session: Session, header: Header, indexes: Indexes, around: Surroundings
    ) -> None:
        super().__init__(session, header, indexes, around)
        self.by, self.facts = "", {}
        self.receipt = secrets.token_hex(8)
        self._before = header
        self._written_before = session.rows_written
        self._outdates_caches = False

    @property
    def is_empty(self) -> bool:
        return self.header == self._before and self.session.rows_written == self._written_before

    def finish(self, kind: ChangeKind) -> None:
        """All but the commit: the new state, its line of history and its receipt."""
        run = self.session.run
        if kind != "queue":
            number, erasures = self.state.change + 1, self.state.erasures + self._outdates_caches
            self._update(change=number, token=self.receipt, erasures=erasures)
            event = Event(number, time.time(), kind, self.by, self.facts)
            run("INSERT INTO history VALUES ($1, $2, $3)", number, self.receipt, json.dumps(event))
        if self._outdates_caches:
            run("DELETE FROM files WHERE is_cache")
        self.header = replace(self.header, commits=self.header.commits + 1)
        run("INSERT INTO receipts VALUES ($1, $2)", self.header.commits, self.receipt)
        run("DELETE FROM receipts WHERE commit = $1", self.header.commits - _RECEIPTS_KEPT)
        write_header(self.session, self.header)

    def add(self, images: NewImages, ids: Integers | None = None) -> Integers:
        if ids is None:
            ids = np.arange(len(images.entries)) + self.state.next_id
        self._insert(ids, images, ENROLLED)
        self.skip_to(int(ids.max(initial=-1)) + 1)
        self._count_columns(images.entries, 1)
        self._count_uncalibrated(len(ids))
        return ids

    def set_aside(
        self, pile: Literal["strangers", "review"], images: NewImages, ids: Integers | None = None
    ) -> Integers:
        following = self.header.next_aside
        ids = following - np.arange(len(images.entries)) if ids is None else ids
        self._insert(ids, images, PILE_NUMBERS[pile])
        self.header = replace(self.header, next_aside=int((ids - 1).min(initial=following)))
        return ids

    def set_binned(self, ids: Integers, is_binned: bool) -> None:
        source, target = (ENROLLED, PILE_NUMBERS["bin"])[:: 1 if is_binned else -1]
        for chunk in in_chunks(np.unique(ids)):
            rows = self.rows(chunk)
            rows = rows.take(rows.piles == source)
            self._count_in(rows._replace(piles=np.full_like(rows.piles, target)), 1)
            self._count_in(rows, -1)
            self._count_columns(self.entries(rows.ids), -1 if is_binned else 1)
            self._count_uncalibrated(len(rows.ids))
            self.session.run("UPDATE images SET pile = $1 WHERE id = ANY($2)", target, rows.ids)
            self.session.run(
                "UPDATE vectors SET is_enrolled = $1 WHERE space = ANY($2) AND image = ANY($3)",
                *(not is_binned, self._spaces(), rows.ids),
            )
            self._outdates_caches |= bool(len(rows.ids))

    def skip_to(self, next_id: int) -> None:
        self._update(next_id=max(next_id, self.state.next_id))

    def erase(self, ids: Integers) -> None:
        run = self.session.run
        for chunk in in_chunks(np.unique(ids)):
            rows = self.rows(chunk)
            enrolled = chunk[rows.piles == ENROLLED]
            self._count_columns(self.entries(enrolled), -1)
            self._count_uncalibrated(len(enrolled))
            self._count_in(rows, -1)
            run("DELETE FROM images WHERE id = ANY($1)", chunk)
            run("DELETE FROM attachments WHERE image = ANY($1)", chunk)
            run(
                "DELETE FROM vectors WHERE space = ANY($1) AND image = ANY($2)",
                self._spaces(),
                chunk,
            )
            memos = run("DELETE FROM memo_images WHERE image = ANY($1) RETURNING memo", chunk)
            run(
                "DELETE FROM memos WHERE id = ANY($1) "
                "AND (SELECT min(image) FROM memo_images WHERE memo = id) IS NULL",
                np.unique(np.array(memos, np.int64)),
            )
            self._outdates_caches |= bool((rows.piles != PILE_NUMBERS["review"]).any())

    def relabel(self, ids: Integers, label: str) -> None:
        rows, identity = self.rows(np.unique(ids)), identity_of(label)
        rows = rows.take(rows.identities != identity)
        if not len(rows.ids):
            return
        self._name([label])
        self._count_in(rows._replace(identities=np.full_like(rows.identities, identity)), 1)
        self._count_in(rows, -1)
        self._count_uncalibrated(int((rows.piles == ENROLLED).sum()))
        self.session.run("UPDATE images SET identity = $1 WHERE id = ANY($2)", identity, rows.ids)
        self.session.run(
            "UPDATE vectors SET identity = $1 # space WHERE space = ANY($2) AND image = ANY($3)",
            *(identity, self._spaces(), rows.ids),
        )

    def set_records(self, records: Mapping[int, Json | None]) -> None:
        asked = np.array(list(records), np.int64)
        identities = self._among(asked, "FROM identities WHERE id = ANY($1)")
        new = [records[identity] for identity in identities.tolist()]
        self._count_fields(self.records(identities), -1)
        self._count_fields(new, 1)
        self.session.run_for_each(
            "UPDATE identities SET record = $2, marks = $3 WHERE id = $1",
            (
                (identity, None, None)
                if record is None
                else (identity, json.dumps(record), np.fromiter(marks_of_record(record), np.int64))
                for identity, record in zip(identities.tolist(), new, strict=True)
            ),
        )

    def remember(self, memos: Sequence[Memo]) -> None:
        numbered, change = list(enumerate(memos, self.header.next_memo)), self.state.change + 1
        contents = ((number, change, json.dumps(memo.content)) for number, memo in numbered)
        self.session.insert("memos", _MEMOS, contents)
        pairs = ((number, image) for number, memo in numbered for image in memo.ids.tolist())
        self.session.insert("memo_images", _MEMO_IMAGES, pairs)
        self.header = replace(self.header, next_memo=self.header.next_memo + len(memos))

    def set_detector(self, file: Path | None) -> None:
        name = detector_name(file) if file else ""
        if name != self.state.detector:
            files.drop(self.session, self.state.detector)
            self._update(detector=name)
            if file:
                files.upload(self.session, name, file)

    def relocate(self, ids: Integers, root: str) -> None:
        for chunk in in_chunks(ids):
            entries = (entry._replace(root=root) for entry in self.entries(chunk))
            moved = list(zip(chunk.tolist(), entries, strict=True))
            self.session.run_for_each(
                "UPDATE images SET entry = $2 WHERE id = $1",
                ((number, entry_bytes(entry)) for number, entry in moved),
            )
            for space in set(self._spaces().tolist()):
                self.session.run_for_each(
                    "UPDATE vectors SET marks = $3 WHERE space = $1 AND image = $2",
                    ((space, n, np.fromiter(marks_of(e), np.int64) ^ space) for n, e in moved),
                )

    def attach(self, kind: Attachment, ids: Integers, contents: Sequence[bytes | None]) -> None:
        self.rows(ids)  # raises if one is not there
        self.session.run("DELETE FROM attachments WHERE image = ANY($1) AND kind = $2", ids, kind)
        self._insert_attachments(ids, {kind: contents})

    def set_calibration(self, calibration: Json, uncalibrated: int = 0) -> None:
        self.session.run(
            "INSERT INTO calibrations VALUES ($1, $2) "
            "ON CONFLICT (model) DO UPDATE SET content = excluded.content",
            *(self.state.model.name, json.dumps(calibration)),
        )
        self._update(uncalibrated=uncalibrated)

    def stage(self, model: StoredModel, file: Path) -> None:
        files.upload(self.session, model.name, file)
        space = self.header.next_space
        models = self.header.models | {model.name: HeldModel(model, space)}
        self.header = replace(self.header, models=models, next_space=space + 1)

    def stage_vectors(self, model: StoredModel, ids: Integers, vectors: Vectors) -> None:
        space = self.space(model).number
        stored = "FROM vectors WHERE space = $1 AND image = ANY($2)"
        is_wanted = np.isin(ids, self._among(ids, "FROM images WHERE id = ANY($1)"))
        is_wanted &= ~np.isin(ids, self.session.keys("image", stored, space, ids))
        wanted = ids[is_wanted]
        self._insert_vectors(space, self.rows(wanted), self.entries(wanted), vectors[is_wanted])

    def switch_to(self, model: StoredModel, keep_vectors: bool = False) -> None:
        old, new = self.header.current, self.header.models[model.name]
        if keep_vectors:
            new = replace(new, space=old.space)
        elif len(self.staged_ids(model)) != self.state.images + len(self.aside()):
            raise ValueError("Each image, also in a pile, needs a vector of the new model.")
        kept, calibration = {old.model.name: old, model.name: new}, self.calibration()
        unused = np.setdiff1d(self._spaces(), [old.space, new.space])
        self.session.run("DELETE FROM vectors WHERE space = ANY($1)", unused)
        for name in self.header.models.keys() - kept.keys():
            files.drop(self.session, name)
            self.session.run("DELETE FROM calibrations WHERE model = $1", name)
        self.header = replace(self.header, models=kept, previous=old.model.name)
        self._update(model=model)
        if calibration is not None:
            self.set_calibration(calibration, self.state.uncalibrated)

    def _remembering(self, key: object, compute: Callable[[], Result]) -> Result:
        return compute()

    def _update(self, **values: Any) -> None:
        self.header = replace(self.header, state=replace(self.state, **values))
        self.state = self.header.state

    def _spaces(self) -> Integers:
        return np.array([held.space for held in self.header.models.values()])

    def _insert(self, ids: Integers, images: NewImages, pile: int) -> None:
        entries = images.entries
        if not entries:
            return
        numbers = self._name({entry.record.label for entry in entries})
        identities = [numbers[entry.record.label] for entry in entries]
        groups = [group_of(entry.record.group) for entry in entries]
        rows = Rows(ids, np.full(len(ids), pile), np.array(identities), np.array(groups))
        cells = zip(*(column.tolist() for column in rows), map(entry_bytes, entries), strict=True)
        self.session.insert("images", _IMAGES, cells)
        self._insert_vectors(self.header.current.space, rows, entries, images.vectors)
        self._insert_attachments(ids, images.attachments)
        self._count_in(rows, 1)

    def _insert_vectors(
        self, space: int, rows: Rows, entries: Sequence[Entry], vectors: Vectors
    ) -> None:
        marks = {entry: [mark ^ space for mark in marks_of(entry)] for entry in set(entries)}
        cells = zip(
            [space] * len(entries),
            rows.ids.tolist(),
            (rows.piles == ENROLLED).tolist(),
            (rows.identities ^ space).tolist(),
            map(marks.get, entries),
            packed(vectors),
            strict=True,
        )
        self.session.insert("vectors", _VECTORS, cells)

    def _insert_attachments(
        self, ids: Integers, attachments: Mapping[Attachment, Sequence[bytes | None]]
    ) -> None:
        cells = (
            (number, kind, content)
            for kind, contents in attachments.items()
            for number, content in zip(ids.tolist(), contents, strict=True)
            if content is not None
        )
        self.session.insert("attachments", _ATTACHMENTS, cells)

    def _name(self, labels: Iterable[str]) -> dict[str, int]:
        """Give a row to each label that has none. Returns their identities."""
        numbers = {label: identity_of(label) for label in labels}
        self.session.run(
            "INSERT INTO identities SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bool[]) "
            "ON CONFLICT DO NOTHING",
            np.array(list(numbers.values())),
            [label.encode() for label in numbers],
            [spelled(label) != label for label in numbers],
        )
        return numbers

    def _count_in(self, rows: Rows, sign: int) -> None:
        """Count images in or out. An identity goes with its last, so count in before out."""
        identities, owners = np.unique(rows.identities, return_inverse=True)
        is_enrolled = rows.piles == ENROLLED
        images = sign * np.bincount(owners[is_enrolled], minlength=len(identities))
        aside = sign * np.bincount(owners[~is_enrolled], minlength=len(identities))
        counts = self.session.run(
            "UPDATE identities SET images = images + more_images, aside = aside + more_aside "
            "FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS asked (number, more_images, "
            "more_aside) WHERE id = number RETURNING images, more_images",
            *(identities, images, aside),
        )
        if sign < 0:
            gone = self.session.run(
                "DELETE FROM identities WHERE id = ANY($1) AND images + aside = 0 RETURNING record",
                identities,
            )
            self._count_fields((json.loads(record or "null") for (record,) in gone), -1)
        piles = {
            pile: getattr(self.state, pile) + sign * int((rows.piles == number).sum())
            for pile, number in PILE_NUMBERS.items()
        }
        labels = self.state.labels + sum((now > 0) - (now - more > 0) for now, more in counts)
        self._update(**piles, images=self.state.images + int(images.sum()), labels=labels)

    def _count_uncalibrated(self, images: int) -> None:
        self._update(uncalibrated=self.state.uncalibrated + images)

    def _count_columns(self, entries: Sequence[Entry], sign: int) -> None:
        names = (name for e in entries for name, cell in e.other_cells.items() if spelled(cell))
        self.header = replace(self.header, columns=_counted(self.header.columns, names, sign))

    def _count_fields(self, records: Iterable[Json | None], sign: int) -> None:
        names = (name for r in records for name, value in (r or {}).items() if field_texts(value))
        self.header = replace(self.header, fields=_counted(self.header.fields, names, sign))


def _counted(counts: dict[str, int], names: Iterable[str], sign: int) -> dict[str, int]:
    """Without the names that reach zero."""
    before, change = Counter(counts), Counter(names)
    return dict(before + change if sign > 0 else before - change)
