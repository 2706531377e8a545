"""A gallery of version 1 behind the reading half of the seam."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from nearkin.galleries.backend import (
    NO_ID,
    OWN_COLUMNS,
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
    State,
    StoredModel,
    Vectors,
    View,
)
from nearkin.galleries.labels import group_of, identity_of, number_of, spelled
from nearkin.galleries.local.caches import checksum_of
from nearkin.galleries.local.version_1.files import (
    DETAILS_FILE,
    INDEX_FOLDER,
    Manifest,
    rebuild_advice,
)
from nearkin.galleries.local.version_1.rows import (
    ARROW_ERRORS,
    ENTRY_COLUMNS,
    PICTURE_COLUMNS,
    Table,
    entries_of,
    map_rows,
    vectors_of,
)
from nearkin.galleries.local.version_1.segments import Segment, index_damaged
from nearkin.galleries.nearest import in_chunks, no_neighbours

_FILTERS_KEPT = 16
_FIRST_STRANGER = -2


def state_of(manifest: Manifest, strangers: int = 0) -> State:
    return State(
        StoredModel(manifest.model, manifest.space_id, manifest.dim),
        change=0,
        token=f"{number_of(repr(manifest)):x}",
        images=manifest.images,
        labels=manifest.labels,
        strangers=strangers,
        next_id=manifest.next_id,
        uncalibrated=manifest.changes,
    )


class IndexView(View):
    """A row is a place in the list of all segments' rows, which the strangers' follow."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self._folder = folder
        self._segments = [Segment(folder, names, manifest.dim) for names in manifest.segments]
        self._strangers = self._read_strangers()
        strangers = 0 if self._strangers is None else len(self._strangers)
        self.state = state_of(manifest, strangers)

        self._starts = np.cumsum([0, *(len(segment.ids) for segment in self._segments)])
        ids = [*(segment.ids for segment in self._segments), self.strangers()]
        self._ids = np.concatenate(ids)
        self._by_id = np.argsort(self._ids)
        self._sorted_ids = self._ids[self._by_id]
        enrolled = self._sorted_ids[self._sorted_ids >= 0]
        if len(enrolled) != manifest.images or not np.diff(enrolled).all():
            raise index_damaged(folder, "its ids do not add up")
        self._passing = lru_cache(_FILTERS_KEPT)(self._rows_where)

    def model_file(self, model: StoredModel | None = None) -> Path:
        path = self._folder / self.manifest.model
        if checksum_of(path) != self.manifest.model_checksum:
            has_other = any(other != path for other in self._folder.glob("model-*"))
            advice = rebuild_advice(self._folder) if has_other else "Put back a copy of that file."
            raise Damaged(f"{path} is missing or damaged.", advice)
        return path

    def detector_file(self) -> None:
        return None

    def calibration(self) -> Json:
        return self.manifest.calibration

    def ids(self, where: Filter = ()) -> Integers:
        return self._sorted_ids[self._passing(where)[self._by_id]]

    def pile(self, pile: Pile) -> Integers:
        return _FIRST_STRANGER - np.arange(getattr(self.state, pile), dtype=np.int64)

    def are_enrolled(self, ids: Integers) -> Mask:
        return (ids >= 0) & self._are_listed(ids)

    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> Neighbours:
        found, allowed = no_neighbours(len(queries), k), self._passing(where)
        for segment, start in zip(self._segments, self._starts, strict=False):
            segment.search(found, queries, allowed[start : start + len(segment.ids)])
        return found

    def vectors(self, ids: Integers) -> Vectors:
        rows = self._rows(ids)
        vectors = np.empty((len(rows), self.manifest.dim), np.float32)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for number in set(owners.tolist()):
            own_rows = rows[owners == number] - self._starts[number]
            if number < len(self._segments):
                vectors[owners == number] = self._segments[number].vectors_at(own_rows)
            else:
                vectors[owners == number] = vectors_of(self._strangers)[own_rows]
        return vectors

    def identities(self, ids: Integers) -> Integers:
        return self._identities[self._rows(ids)]

    def groups(self, ids: Integers) -> Integers:
        return self._groups[self._rows(ids)]

    def entries(self, ids: Integers) -> list[Entry]:
        entries = [entry for part in in_chunks(self._rows(ids)) for entry in self._entries_at(part)]
        if [identity_of(entry.record.label) for entry in entries] != self.identities(ids).tolist():
            raise index_damaged(self._folder, "a label does not fit its record")
        return entries

    def members(self, identities: Integers) -> Integers:
        sorted_identities, their_ids = self._by_identity
        spans = map(slice, *_spans_in(sorted_identities, identities))
        ids = np.unique(np.concatenate([their_ids[:0], *(their_ids[span] for span in spans)]))
        return ids[ids >= 0]

    def labels(self, identities: Integers | None = None) -> Mapping[int, Identity]:
        return self._all_labels if identities is None else self._labels_of(self.members(identities))

    def odd_labels(self) -> list[str]:
        return sorted(label for label, _ in self.labels().values() if spelled(label) != label)

    def columns(self) -> set[str]:
        texts, codes = self._distinct("columns")
        return {name for code in np.unique(codes[self._ids >= 0]) for name in _cells(texts[code])}

    def records(self, identities: Integers) -> list[Json | None]:
        return [None] * len(identities)

    def find(self, lookup: Lookup, values: Iterable[str]) -> Integers:
        wanted, ids = set(values) - {""}, self.ids()
        return ids[[getattr(entry, lookup) in wanted for entry in self.entries(ids)]]

    def attachments(self, kind: Attachment, ids: Integers) -> list[bytes | None]:
        rows = self._rows(ids)
        if (column := PICTURE_COLUMNS.get(kind)) is None:
            return [None] * len(ids)
        found = {}
        if (ids >= 0).any():
            stored = Table(self._folder, self.manifest.table).read([column], ids[ids >= 0])
            found = dict(zip(stored["id"].to_pylist(), stored[column].to_pylist(), strict=True))
        if self._strangers is not None:
            own = self._strangers[column].take(rows[ids < 0] - self._starts[-1]).to_pylist()
            found |= zip(ids[ids < 0].tolist(), own, strict=True)
        return [found.get(number) for number in ids.tolist()]

    def has(self, kind: Attachment, ids: Integers) -> Mask:
        contents = (each for part in in_chunks(ids, 16) for each in self.attachments(kind, part))
        return np.array([content is not None for content in contents], bool)

    def staged_models(self) -> list[StoredModel]:
        return []

    def previous(self) -> None:
        return None

    def staged_ids(self, model: StoredModel) -> Integers:
        raise KeyError(model.name)

    def staged_vectors(self, model: StoredModel, ids: Integers) -> Vectors:
        raise KeyError(model.name)

    def history(self, count: int, before: int | None = None) -> list[Event]:
        return []

    def memos(self, change: int) -> list[Memo]:
        return []

    def cached(self, name: str) -> Path | None:
        path = self._folder / name
        return path if name == DETAILS_FILE and path.is_file() else None

    def _read_strangers(self) -> pa.Table | None:
        """Answers do not need them, and the conversion says if they are gone."""
        try:
            name = self.manifest.strangers
            return map_rows(self._folder / INDEX_FOLDER / name) if name else None
        except ARROW_ERRORS:
            return None

    def _rows(self, ids: Integers) -> Integers:
        is_found = (ids != NO_ID) & self._are_listed(ids)
        if not is_found.all():
            raise NotEnrolled(f"The gallery has no image with the id {ids[~is_found].min()}.")
        return self._by_id[np.searchsorted(self._sorted_ids, ids)]

    def _are_listed(self, ids: Integers) -> Mask:
        starts, stops = _spans_in(self._sorted_ids, ids)
        return starts < stops

    @cached_property
    def _all_labels(self) -> dict[int, Identity]:
        return self._labels_of(self.ids())

    def _labels_of(self, ids: Integers) -> dict[int, Identity]:
        distinct, firsts, counts = np.unique(self.identities(ids), True, return_counts=True)
        labels = (entry.record.label for entry in self.entries(ids[firsts]))
        return dict(zip(distinct.tolist(), map(Identity, labels, counts.tolist()), strict=True))

    def _entries_at(self, rows: Integers) -> list[Entry]:
        # `take` would import pandas for its argument, which takes longer than an answer.
        return entries_of(self._records.take(_as_arrow(rows)))

    @cached_property
    def _records(self) -> pa.Table:
        tables = [segment.records for segment in self._segments]
        tables += [] if self._strangers is None else [self._strangers]
        empty = pa.schema([(name, pa.large_string()) for name in ENTRY_COLUMNS]).empty_table
        parts = [table.select(ENTRY_COLUMNS) for table in tables]
        return pa.concat_tables(parts).combine_chunks() if parts else empty()

    @cached_property
    def _identities(self) -> Integers:
        labels = [] if self._strangers is None else self._strangers["label"].to_pylist()
        of_strangers = np.array(list(map(identity_of, labels)), np.int64)
        return np.concatenate([*(segment.identities for segment in self._segments), of_strangers])

    @cached_property
    def _by_identity(self) -> tuple[Integers, Integers]:
        order = np.argsort(self._identities)
        return self._identities[order], self._ids[order]

    @cached_property
    def _groups(self) -> Integers:
        names, codes = self._distinct("group")
        return np.array(list(map(group_of, names)), np.int64)[codes]

    def _rows_where(self, where: Filter) -> Mask:
        allowed = self._ids >= 0
        for column, values in where:
            texts, codes = self._distinct(column if column in OWN_COLUMNS else "columns")
            if column not in OWN_COLUMNS:
                texts = [_cells(text).get(column, "") for text in texts]
            spell = str if column == "label" else spelled
            allowed &= np.array([spell(text) in values for text in texts], bool)[codes]
        return allowed

    def _distinct(self, column: str) -> tuple[list[str], Integers]:
        coded = self._records[column].combine_chunks().dictionary_encode()
        return coded.dictionary.to_pylist(), np.from_dlpack(coded.indices).astype(np.int64)


def _spans_in(rising: Integers, values: Integers) -> tuple[Integers, Integers]:
    """Where each value starts and stops."""
    return np.searchsorted(rising, values), np.searchsorted(rising, values, side="right")


def _cells(text: str) -> dict[str, str]:
    return json.loads(text) if text else {}


def _as_arrow(numbers: Integers) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
