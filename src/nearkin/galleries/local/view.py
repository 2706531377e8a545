"""Reading a gallery's database."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path

import numpy as np

from nearkin.galleries.backend import (
    OWN_COLUMNS,
    Attachment,
    Entry,
    Event,
    Filter,
    Identity,
    Integers,
    Json,
    Lookup,
    Mask,
    Memo,
    Neighbours,
    NotEnrolled,
    Pile,
    Result,
    StoredModel,
    Vectors,
    View,
)
from nearkin.galleries.labels import identity_of
from nearkin.galleries.local.caches import Caches
from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.database import Database
from nearkin.galleries.local.header import OWNER, Header, HeldFile, HeldModel, read_header
from nearkin.galleries.local.heap import NO_BLOB, Heap, is_intact
from nearkin.galleries.local.index import Allowed, CellIndex, Version
from nearkin.galleries.local.tables import (
    IDENTITIES,
    IMAGES,
    LISTED,
    MEMOS,
    TALLIES,
    Rows,
    as_integers,
)
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.storing import (
    PILE_NUMBERS,
    Remembered,
    cell_mark,
    field_mark,
    lookup_mark,
    parse_entry,
)
from nearkin.kernels.spans import spans

_VECTORS_AT_A_TIME = 1 << 12


@dataclass
class Surroundings:
    """What all views of one open gallery share."""

    database: Database
    index: CellIndex
    caches: Caches
    remembered: Remembered = field(default_factory=Remembered)


class SqliteView(View):
    def __init__(self, connection: Connection, header: Header, around: Surroundings) -> None:
        self.connection = connection
        self.header = header
        self.state = header.state
        self.heap = Heap(connection, header.last_blob)
        self._around = around

    def model_file(self, model: StoredModel | None = None) -> Path:
        name = (model or self.state.model).name
        return self._on_disk(name, self.header.models[name].file)

    def detector_file(self) -> Path | None:
        held = self.header.detector
        return None if held is None else self._on_disk(self.state.detector, held)

    def chunks(self, file: HeldFile) -> Iterator[bytes]:
        for chunk in file.chunks:
            yield from self.heap.get("its copy of a model", [OWNER], [chunk])

    def calibration(self) -> Json | None:
        if (blob := self.header.current.calibration) == NO_BLOB:
            return None
        return dict(json.loads(self.heap.get("its calibration", [OWNER], [blob])[0]))

    def ids(self, where: Filter = ()) -> Integers:
        return self._remembering(("ids", where), lambda: self._passing(where))

    def ids_between(self, start: int, stop: int) -> Integers:
        """With those in the bin."""
        stop = max(start, min(stop, self.state.next_id))
        erased = self.erased_ids("image >= ? AND image < ?", start, stop)
        return np.setdiff1d(np.arange(start, stop), erased, assume_unique=True)

    def erased_ids(self, condition: str, *values: object) -> Integers:
        """A zeroed row would pass for image 0, if its change were not read too."""
        return self._numbers(f"SELECT image, change FROM erased WHERE {condition}", *values)[::2]

    def pile(self, pile: Pile) -> Integers:
        def listed() -> Integers:
            ids = IMAGES.where(self.connection, "pile AND pile = ?", PILE_NUMBERS[pile])["id"]
            self._check_count(f"images under '{pile}'", len(ids), getattr(self.state, pile))
            return ids[np.argsort(abs(ids))]

        # The photos to review change under one token.
        return listed() if pile == "review" else self._remembering(pile, listed)

    def are_enrolled(self, ids: Integers) -> Mask:
        return self._are_kept(ids) & ~self._are_binned(ids)

    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> Neighbours:
        """The index holds the bin too, since it takes no id back. Few queries come upon that."""

        def allowed() -> Allowed:
            return self._remembering(where, lambda: Allowed(self.ids(where)))

        search = partial(self._around.index.nearest, self.source())
        cosines, ids = search(queries, k, allowed() if where else None)
        if (again := self._are_binned(ids).any(1)).any():
            cosines[again], ids[again] = search(queries[again], k, allowed())
        return Neighbours(cosines, ids)

    def source(self) -> "IndexSource":
        return IndexSource(self, self._around.database)

    def vectors(self, ids: Integers) -> Vectors:
        return self.held_vectors(self.header.current, ids)

    def held_vectors(self, held: HeldModel, ids: Integers) -> Vectors:
        vectors = np.empty((len(ids), held.model.dim), np.float32)
        for span in spans(len(ids), _VECTORS_AT_A_TIME):
            numbers = ids[span].tolist()
            rows = self.connection.run(
                "SELECT checksum, content FROM json_each(?) AS asked "
                "LEFT JOIN vectors ON space = ? AND image = asked.value "
                "LEFT JOIN heap ON heap.id = vector",
                str(numbers),
                held.space,
            )
            for number, row in zip(numbers, rows, strict=True):
                if not is_intact(number, *row):
                    self.rows(np.array([number]))
                    raise self.connection.damaged(
                        f"the vector of image {number} fails its checksum"
                    )
            joined = b"".join([content for _, content in rows])
            vectors[span] = np.frombuffer(joined, "<f4").reshape(len(rows), -1)
        return vectors

    def identities(self, ids: Integers) -> Integers:
        return self.rows(ids)["identity"]

    def groups(self, ids: Integers) -> Integers:
        return self.rows(ids)["occasion"]

    def entries(self, ids: Integers) -> list[Entry]:
        rows = self.rows(ids)
        named = self._named(self.identity_rows(np.unique(rows["identity"]), must_exist=True))
        stored = self._blobs("the record of image {}", rows, "entry")
        return [
            parse_entry(content, named[identity].label)
            for content, identity in zip(stored, rows["identity"].tolist(), strict=True)
        ]

    def members(self, identities: Integers) -> Integers:
        ids = self.all_members(identities)
        return ids[(ids >= 0) & ~self._are_binned(ids)]

    def all_members(self, identities: Integers) -> Integers:
        """With those in piles."""
        listed = str(identities.tolist())
        ids = np.unique(self._numbers(f"SELECT id FROM images WHERE identity IN {LISTED}", listed))
        rows = IDENTITIES.get(self.connection, np.unique(identities))[0]
        self._check_count("images of a label", len(ids), (rows["images"] + rows["aside"]).sum())
        return ids

    def labels(self, identities: Integers | None = None) -> Mapping[int, Identity]:
        if identities is None:
            return self._remembering("labels", self._all_labels)
        rows = self.identity_rows(np.unique(identities))
        return self._named(rows[rows["images"] > 0])

    def odd_labels(self) -> list[str]:
        rows = IDENTITIES.where(self.connection, "is_odd AND images")
        return sorted(identity.label for identity in self._named(rows).values())

    def columns(self) -> set[str]:
        names = self.header.columns
        marks = np.array([[cell_mark(name), field_mark(name)] for name in names], np.int64)
        is_used = TALLIES.get(self.connection, marks.ravel())[1].reshape(-1, 2)
        return {name for name, used in zip(names, is_used, strict=True) if used.any()}

    def records(self, identities: Integers) -> list[Json | None]:
        stored = self._blobs("an identity's record", self.identity_rows(identities), "record")
        return [None if content is None else json.loads(content) for content in stored]

    def find(self, lookup: Lookup, values: Iterable[str]) -> Integers:
        return self._marked(lookup_mark(lookup, value) for value in values)

    def attachments(self, kind: Attachment, ids: Integers) -> list[bytes | None]:
        return self._blobs(f"the {kind} of image {{}}", self.rows(ids), kind)

    def has(self, kind: Attachment, ids: Integers) -> Mask:
        return np.asarray(self.rows(ids)[kind] != NO_BLOB)

    def staged_models(self) -> list[StoredModel]:
        used = (self.state.model.name, self.header.previous)
        return [held.model for name, held in self.header.models.items() if name not in used]

    def previous(self) -> StoredModel | None:
        name = self.header.previous
        return None if name is None else self.header.models[name].model

    def staged_ids(self, model: StoredModel) -> Integers:
        space = self.header.models[model.name].space
        return self._numbers("SELECT image FROM vectors WHERE space = ? ORDER BY image", space)

    def staged_vectors(self, model: StoredModel, ids: Integers) -> Vectors:
        return self.held_vectors(self.header.models[model.name], ids)

    def history(self, count: int, before: int | None = None) -> list[Event]:
        last = self.state.change if before is None else min(self.state.change, before - 1)
        numbers = range(last, max(0, last - count), -1)
        rows = self.connection.run(
            "SELECT checksum, event FROM history WHERE change BETWEEN ? AND ? ORDER BY change DESC",
            *(numbers.stop + 1, last),
        )
        self._check_count("changes", len(rows), len(numbers))
        if not all(is_intact(number, *row) for number, row in zip(numbers, rows, strict=True)):
            raise self.connection.damaged("a line of its history fails its checksum")
        return [Event(*json.loads(event)) for _, event in rows]

    def memos(self, change: int) -> list[Memo]:
        rows = np.sort(MEMOS.where(self.connection, "change = ?", change), order="id")
        contents = self.heap.get("a memo of its history", [change] * len(rows), rows["id"].tolist())
        memos = []
        for (memo, _, *tally), content in zip(rows.tolist(), contents, strict=True):
            ids = self._numbers("SELECT image FROM memo_images WHERE memo = ? ORDER BY image", memo)
            if [len(ids), ids.sum()] != tally:
                raise self.connection.damaged("a list of images in its history does not add up")
            memos.append(Memo(ids, json.loads(content)))
        return memos

    def cached(self, name: str) -> Path | None:
        return self._around.caches.find(name, self.has_passed)

    def has_passed(self, change: int, token: str) -> bool:
        """Whether this state came by way of that change."""
        found = self.connection.run("SELECT token FROM history WHERE change = ?", change)
        return found == [(token.encode(),)]

    def rows(self, ids: Integers) -> Rows:
        rows, is_found = IMAGES.get(self.connection, ids)
        if is_found.all():
            return rows
        absent = ids[~is_found]
        if len(lost := absent[self._are_kept(absent)]):
            raise self.connection.damaged(f"image {lost[0]} is missing from it")
        self.aside()  # raises if one is lost
        raise NotEnrolled(f"The gallery has no image with the id {absent.min()}.")

    def identity_rows(self, identities: Integers, must_exist: bool = False) -> Rows:
        """Those of identities that the gallery does not know are blank."""
        rows, is_found = IDENTITIES.get(self.connection, identities)
        if not is_found.all():
            self.all_members(identities[~is_found])  # raises if they have images
            if must_exist:
                raise self.connection.damaged("a label is missing from it")
        return rows

    def _on_disk(self, name: str, file: HeldFile) -> Path:
        return self._around.caches.model_file(name, file.checksum, partial(self.chunks, file))

    def _are_kept(self, ids: Integers) -> Mask:
        """Enrolled, or in the bin."""
        erased = self.erased_ids(f"image IN {LISTED}", str(ids.tolist()))
        return (ids >= 0) & (ids < self.state.next_id) & ~np.isin(ids, erased)

    def _are_binned(self, ids: Integers) -> Mask:
        return np.isin(ids, self.pile("bin")) if self.state.bin else np.zeros(ids.shape, bool)

    def _remembering(self, key: object, compute: Callable[[], Result]) -> Result:
        return self._around.remembered.get(self.state.token, key, compute)

    def _passing(self, where: Filter) -> Integers:
        if where:
            each = (self._having(column, values) for column, values in where)
            return reduce(partial(np.intersect1d, assume_unique=True), each)
        ids = self.ids_between(0, self.state.next_id)
        ids = ids[~self._are_binned(ids)]
        self._check_count("images", len(ids), self.state.images)
        return ids

    def _having(self, column: str, values: frozenset[str]) -> Integers:
        if column == "label":
            return self.members(np.array([identity_of(label) for label in values], np.int64))
        ids = self._marked(cell_mark(column, value) for value in values)
        if "" in values:
            ids = np.union1d(ids, np.setdiff1d(self.ids(), self._marked([cell_mark(column)])))
        if column in OWN_COLUMNS:
            return ids
        if len(ids):
            ids = np.setdiff1d(ids, self._described([field_mark(column)]))
        return np.union1d(ids, self._described(field_mark(column, value) for value in values))

    def _described(self, marks: Iterable[int]) -> Integers:
        """The images of the identities whose records have one of these marks."""
        records = self._marked(marks)
        rows = IDENTITIES.where(
            self.connection, f"record AND record IN {LISTED}", str(records.tolist())
        )
        self._check_count("records", len(rows), len(records))
        return self.members(rows["id"])

    def _marked(self, marks: Iterable[int]) -> Integers:
        distinct = np.array(list(set(marks)), np.int64)
        ids = self._numbers(
            f"SELECT image FROM marks WHERE mark IN {LISTED}", str(distinct.tolist())
        )
        tallies = TALLIES.get(self.connection, distinct)[0]
        if (len(ids), ids.sum()) != (tallies["images"].sum(), tallies["sum_of_ids"].sum()):
            raise self.connection.damaged("its lists of images by their columns do not add up")
        return np.unique(ids)

    def _all_labels(self) -> dict[int, Identity]:
        rows = IDENTITIES.where(self.connection, "images")
        self._check_count("labels", len(rows), self.state.labels)
        return self._named(rows)

    def _named(self, rows: Rows) -> dict[int, Identity]:
        identities = rows["id"].tolist()
        labels = self.heap.get("a label", identities, rows["label"].tolist())
        counts = rows["images"].tolist()
        named = (Identity(label.decode(), n) for label, n in zip(labels, counts, strict=True))
        return dict(zip(identities, named, strict=True))

    def _blobs(self, what: str, rows: Rows, column: str) -> list[bytes | None]:
        has_one = rows[column] != NO_BLOB
        found = iter(
            self.heap.get(what, rows["id"][has_one].tolist(), rows[column][has_one].tolist())
        )
        return [next(found) if has else None for has in has_one.tolist()]

    def _numbers(self, statement: str, *values: object) -> Integers:
        return as_integers(self.connection, self.connection.run(statement, *values))

    def _check_count(self, what: str, found: int, expected: int) -> None:
        if found != expected:
            raise self.connection.damaged(f"it lists {found:,} {what}, but counts {expected:,}")


class IndexSource:
    """A committed state, as the cell index reads it."""

    def __init__(self, view: SqliteView, database: Database) -> None:
        state = view.state
        self.dim = state.model.dim
        self.next_id = state.next_id
        self.version = Version(str(view.header.current.space), state.change, state.token)
        self.vectors_of = view.vectors
        self._view = view
        self._database = database

    def descends_from(self, version: Version) -> bool:
        is_same_space = version.model == self.version.model
        return is_same_space and self._view.has_passed(version.change, version.token)

    def is_latest(self) -> bool:
        if not self._view.connection.writes_ahead:  # then no writer can commit while this reads
            return True
        return self._database.read(read_header).state.token == self.version.token

    def removed_since(self, change: int) -> Integers:
        return np.sort(self._view.erased_ids("change > ?", change))

    def vectors_between(self, start: int, stop: int) -> Iterator[tuple[Integers, Vectors]]:
        for ids in in_chunks(self._view.ids_between(start, stop)):
            yield ids, self._view.vectors(ids)
