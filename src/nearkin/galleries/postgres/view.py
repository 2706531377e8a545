"""Reading a gallery within one transaction."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import (
    Attachment,
    Damaged,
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
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.postgres.failures import damaged
from nearkin.galleries.postgres.files import Downloads
from nearkin.galleries.postgres.filters import Condition
from nearkin.galleries.postgres.schema import Header, Indexes
from nearkin.galleries.postgres.searching import Space
from nearkin.galleries.postgres.session import Session
from nearkin.galleries.storing import (
    ENROLLED,
    PILE_NUMBERS,
    Remembered,
    lookup_mark,
    parse_entry,
)

_ENROLLED = f"FROM images WHERE pile = {ENROLLED}"
_NAMED = "SELECT id, label, images FROM identities WHERE images > 0"
_MOST_MARKS = 256  # in one statement, whose time grows with their square
_FILTERS_KEPT = 10_000


@dataclass(frozen=True)
class Surroundings:
    """What all views of one open gallery share.

    Attributes:
        narrow: whether each filter kept few images, for as long as an index lasts.
    """

    downloads: Downloads = field(default_factory=Downloads)
    remembered: Remembered = field(default_factory=Remembered)
    narrow: Remembered = field(default_factory=partial(Remembered, _FILTERS_KEPT))


class Rows(NamedTuple):
    """Of the table of images."""

    ids: Integers
    piles: Integers
    identities: Integers
    groups: Integers

    def take(self, chosen: Mask) -> "Rows":
        return Rows(*(column[chosen] for column in self))


class PostgresView(View):
    def __init__(
        self, session: Session, header: Header, indexes: Indexes, around: Surroundings
    ) -> None:
        self.session = session
        self.header = header
        self.indexes = indexes
        self.state = header.state
        self._around = around

    def model_file(self, model: StoredModel | None = None) -> Path:
        return self._held_file((model or self.state.model).name)

    def detector_file(self) -> Path | None:
        return self._held_file(self.state.detector) if self.state.detector else None

    def calibration(self) -> Json | None:
        stored = "SELECT content FROM calibrations WHERE model = $1"
        found = self.session.run(stored, self.state.model.name)
        return json.loads(found[0][0]) if found else None

    def ids(self, where: Filter = ()) -> Integers:
        def passing() -> Integers:
            if not where:
                return self.session.keys("id", _ENROLLED)
            return self.space(self.state.model).ids(Condition.of(where, self.header))

        return self._remembering(("ids", where), passing)

    def pile(self, pile: Pile) -> Integers:
        if not getattr(self.state, pile):
            return np.empty(0, np.int64)
        ids = self.session.keys("id", f"FROM images WHERE pile = {PILE_NUMBERS[pile]}")
        return ids[np.argsort(abs(ids))]

    def are_enrolled(self, ids: Integers) -> Mask:
        return np.isin(ids, self._among(ids, f"{_ENROLLED} AND id = ANY($1)"))

    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> Neighbours:
        space, condition = self.space(self.state.model), Condition.of(where, self.header)
        cells = self.indexes.get(space.number)
        if cells and where:  # the answer only chooses the quicker way, so it may be out of date
            is_narrow = partial(space.is_narrow, condition)
            cells = None if self._around.narrow.get(cells.name, hash(where), is_narrow) else cells
        return space.nearest(queries, k, cells, condition, partial(self.ids, where))

    def space(self, model: StoredModel) -> Space:
        return Space(self.session, self.header.models[model.name].space, model.dim)

    def vectors(self, ids: Integers) -> Vectors:
        return self.staged_vectors(self.state.model, ids)

    def identities(self, ids: Integers) -> Integers:
        return self.rows(ids).identities

    def groups(self, ids: Integers) -> Integers:
        return self.rows(ids).groups

    def entries(self, ids: Integers) -> list[Entry]:
        stored: dict[int, Entry] = {}
        for chunk in in_chunks(ids):
            rows = self.session.run(
                "SELECT id, entry, (SELECT label FROM identities WHERE id = identity) "
                "FROM images WHERE id = ANY($1)",
                chunk,
            )
            if any(label is None for *_, label in rows):
                raise damaged(self.session.address, "a label is missing from it")
            stored |= {number: parse_entry(entry, label.decode()) for number, entry, label in rows}
        _check_all_there(ids, np.array(list(stored), np.int64))
        return [stored[number] for number in ids.tolist()]

    def members(self, identities: Integers) -> Integers:
        return self._among(identities, f"{_ENROLLED} AND identity = ANY($1)")

    def labels(self, identities: Integers | None = None) -> Mapping[int, Identity]:
        def named(statement: str, *values: object) -> dict[int, Identity]:
            rows = self.session.run(statement, *values)
            return {number: Identity(label.decode(), images) for number, label, images in rows}

        if identities is None:
            return self._remembering("labels", partial(named, _NAMED))
        return named(f"{_NAMED} AND id = ANY($1)", identities) if len(identities) else {}

    def odd_labels(self) -> list[str]:
        def listed() -> list[str]:
            return sorted(row[1].decode() for row in self.session.run(f"{_NAMED} AND is_odd"))

        return self._remembering("odd labels", listed)

    def columns(self) -> set[str]:
        return {*self.header.columns, *self.header.fields}

    def records(self, identities: Integers) -> list[Json | None]:
        stored = "SELECT id, record FROM identities WHERE id = ANY($1) AND record IS NOT NULL"
        found = dict(self.session.run(stored, identities))
        return [json.loads(found.get(identity, "null")) for identity in identities.tolist()]

    def find(self, lookup: Lookup, values: Iterable[str]) -> Integers:
        space = self.space(self.state.model)
        marks = np.fromiter((lookup_mark(lookup, value) for value in values), np.int64)
        parts = (Condition.of_marks(own, space.number) for own in in_chunks(marks, _MOST_MARKS))
        return np.unique(np.concatenate([marks[:0], *map(space.ids, parts)]))

    def attachments(self, kind: Attachment, ids: Integers) -> list[bytes | None]:
        stored = "SELECT image, content FROM attachments WHERE image = ANY($1) AND kind = $2"
        found = dict(self.session.run(stored, ids, kind))
        contents = [found.get(number) for number in ids.tolist()]
        self.rows(ids[[content is None for content in contents]])
        return contents

    def has(self, kind: Attachment, ids: Integers) -> Mask:
        stored = "FROM attachments WHERE image = ANY($1) AND kind = $2"
        has_one = np.isin(ids, self.session.keys("image", stored, ids, kind))
        self.rows(ids[~has_one])
        return has_one

    def staged_models(self) -> list[StoredModel]:
        used = (self.state.model.name, self.header.previous)
        return [held.model for name, held in self.header.models.items() if name not in used]

    def previous(self) -> StoredModel | None:
        held = self.header.models.get(self.header.previous or "")
        return held.model if held else None

    def staged_ids(self, model: StoredModel) -> Integers:
        return self.session.keys("image", "FROM vectors WHERE space = $1", self.space(model).number)

    def staged_vectors(self, model: StoredModel, ids: Integers) -> Vectors:
        try:
            return self.space(model).vectors(ids)
        except Damaged:
            self.rows(ids)  # raises if the fault is the caller's
            raise

    def history(self, count: int, before: int | None = None) -> list[Event]:
        last = self.state.change if before is None else max(0, min(self.state.change, before - 1))
        rows = self.session.run(
            "SELECT event FROM history WHERE change > $1 AND change <= $2 ORDER BY change DESC",
            *(max(0, last - count), last),
        )
        return [Event(*json.loads(event)) for (event,) in rows]

    def memos(self, change: int) -> list[Memo]:
        rows = self.session.run(
            "SELECT ARRAY(SELECT image FROM memo_images WHERE memo = id ORDER BY image), content "
            "FROM memos WHERE change = $1 ORDER BY id",
            change,
        )
        return [Memo(np.array(ids, np.int64), json.loads(content)) for ids, content in rows]

    def cached(self, name: str) -> Path | None:
        with suppress(Damaged):
            return self._around.downloads.file(self.session, name)
        return None

    def rows(self, ids: Integers) -> Rows:
        if not len(ids):
            return Rows(*np.empty((4, 0), np.int64))
        columns = "id", "pile", "identity", "occasion"
        table = self.session.numbers(columns, "FROM images WHERE id = ANY($1)", ids)
        _check_all_there(ids, table[:, 0])
        return Rows(*table[np.searchsorted(table[:, 0], ids)].T.copy())

    def _held_file(self, name: str) -> Path:
        if (file := self._around.downloads.file(self.session, name)) is None:
            raise damaged(self.session.address, f"its file {name} is missing")
        return file

    def _remembering(self, key: object, compute: Callable[[], Result]) -> Result:
        return self._around.remembered.get(self.state.token, key, compute)

    def _among(self, numbers: Integers, rest: str) -> Integers:
        """`SELECT id rest`, where that takes the numbers."""
        return self.session.keys("id", rest, numbers) if len(numbers) else np.empty(0, np.int64)


def _check_all_there(ids: Integers, found: Integers) -> None:
    if len(absent := np.setdiff1d(ids, found)):
        raise NotEnrolled(f"The gallery has no image with the id {absent[0]}.")
