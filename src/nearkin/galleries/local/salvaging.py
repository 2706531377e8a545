"""All that is still intact in a damaged database.

Each row of the heap says what it is and whose. So where a table that points into the heap is lost,
the heap is read instead.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.images.decoding import Unreadable
from nearkin.embedding.model import Model, load
from nearkin.galleries.backend import (
    ATTACHMENTS,
    Attachment,
    Damaged,
    Entry,
    Integers,
    Json,
    Loss,
    NewImages,
    Vectors,
)
from nearkin.galleries.contents import Contents, parts_that_fit_memory
from nearkin.galleries.local.heap import NO_BLOB, vector_kind
from nearkin.galleries.local.tables import IDENTITIES, IMAGES
from nearkin.galleries.local.view import SqliteView
from nearkin.galleries.originals import Originals
from nearkin.galleries.storing import PILE_NUMBERS, parse_entry
from nearkin.progress import progress

Attached = dict[Attachment, bytes | None]

_ROWS_AT_A_TIME = 256


class Salvage:
    """A damaged vector is made again if there is a picture. Without one, the image is lost."""

    def __init__(self, view: SqliteView, lose: Callable[[Loss], None]) -> None:
        self._view = view
        self._lose = lose
        self._vector = vector_kind(view.header.current.space)
        self._blobs: dict[str, dict[int, int]] = defaultdict(dict)  # by kind and owner
        listed = "SELECT kind, owner, id FROM heap WHERE id BETWEEN ? AND ?"
        rows = self._readable(listed, 1, view.header.last_blob)
        self._has_holes = len(rows) < view.header.last_blob
        for kind, owner, blob in rows:
            if isinstance(kind, bytes) and isinstance(owner, int):
                self._blobs[kind.decode(errors="replace")][owner] = blob

    def contents(self) -> Contents:
        state = self._view.state
        try:
            calibration = self._view.calibration()
        except Damaged:
            calibration = None
            self._lose(Loss("calibration"))
        kinds = (self._vector, "entry", *ATTACHMENTS)
        owners = np.array(list({owner for kind in kinds for owner in self._blobs[kind]}), np.int64)
        images = np.sort(owners[(owners >= 0) & (owners < state.next_id)])
        aside = np.sort(owners[owners < 0])[::-1]
        is_waiting = np.isin(aside, list(self._blobs["note"]))  # no stranger has a note
        if len(images) < state.images + state.bin:
            self._lose_all_but(images)
        if (~is_waiting).sum() < state.strangers:
            self._lose(Loss("strangers"))
        if is_waiting.sum() < state.review:
            self._lose(Loss("photos to review"))
        return Contents(
            model=state.model,
            model_file=self._view.model_file(),
            calibration=calibration,
            uncalibrated=state.uncalibrated,
            next_id=state.next_id,
            images=self._parts(images),
            strangers=self._parts(aside[~is_waiting]),
            review=self._parts(aside[is_waiting]),
            binned=self._binned(images),
            records=[dict(self._records())],
            detector_file=self._detector_file(),
        )

    def _binned(self, images: Integers) -> Integers:
        """One whose row is lost counts as enrolled."""
        try:
            return self._view.pile("bin")
        except Damaged:
            rows = (row for row in map(self._row, images.tolist()) if row is not None)
            binned = [row["id"] for row in rows if row["pile"] == PILE_NUMBERS["bin"]]
            if len(binned) < self._view.state.bin:
                self._lose(Loss("which images were in the bin"))
            return np.array(binned, np.int64)

    def _records(self) -> Iterator[tuple[int, Json]]:
        described = set(self._blobs["record"])
        with suppress(Damaged):
            described.update(IDENTITIES.where(self._view.connection, "record")["id"].tolist())
        for identity in described:
            if (content := self._content("record", identity)) is not None:
                yield identity, json.loads(content)
            else:
                label = self._content("label", identity) or b""
                self._lose(Loss("identity's record", label=label.decode()))

    def _detector_file(self) -> Path | None:
        try:
            return self._view.detector_file()
        except Damaged:
            self._lose(Loss("detector"))
            return None

    def _lose_all_but(self, found: Integers) -> None:
        next_id = self._view.state.next_id
        listed = "SELECT image FROM erased WHERE image BETWEEN ? AND ? AND change NOT NULL"
        erased = [number for (number,) in self._readable(listed, 0, next_id)]
        for number in np.setdiff1d(np.arange(next_id), [*found, *erased]).tolist():
            self._lose(Loss("image", number))

    def _parts(self, ids: Integers) -> Iterator[tuple[Integers, NewImages]]:
        with progress("Salvaging", len(ids)) as advance:
            for span in parts_that_fit_memory(np.isin(ids, list(self._blobs["upload"]))):
                found = {n: image for n in ids[span].tolist() if (image := self._image(n))}
                if found:
                    entries, vectors, attached = zip(*found.values(), strict=True)
                    attachments = {kind: [each[kind] for each in attached] for kind in ATTACHMENTS}
                    yield np.array(list(found)), NewImages(entries, np.stack(vectors), attachments)
                advance(span.stop - span.start)

    def _row(self, number: int) -> np.void | None:
        with suppress(Damaged):
            rows, is_found = IMAGES.get(self._view.connection, np.array([number]))
            return rows[0] if is_found[0] else None
        return None

    def _image(self, number: int) -> tuple[Entry, Vectors, Attached] | None:
        row = self._row(number)
        identity = self._identities.get(number) if row is None else int(row["identity"])
        label = self._content("label", identity)
        parts = {kind: self._content(kind, number) for kind in ("entry", *ATTACHMENTS)}
        name = label.decode() if label is not None else f"unnamed {abs(identity or number) % 10**8}"
        entry = parse_entry(parts["entry"], name)

        def lose(part: str) -> None:
            self._lose(Loss(part, number, entry.record.path, name))

        if label is None:
            lose("label")
        for kind, content in parts.items():
            had_one = number in self._blobs[kind] or (row is not None and row[kind] != NO_BLOB)
            if had_one and content is None:
                lose("record" if kind == "entry" else kind)
        if row is None and self._has_holes and None in parts.values():
            lose("perhaps its record or a picture")
        attached = {kind: parts[kind] for kind in ATTACHMENTS}
        if (vector := self._content(self._vector, number)) is not None:
            return entry, np.frombuffer(vector, "<f4"), attached
        try:
            originals = Originals(np.array([number]), [entry], lambda kind, _: [attached[kind]])
            image, origin = originals.best(0)
            if origin == "thumbnail":
                lose("exact vector")
            return entry, self._model.embed([image])[0], attached
        except Unreadable:
            lose("image")
            return None

    def _content(self, kind: str, owner: int | None) -> bytes | None:
        if owner is not None and owner in self._blobs[kind]:
            with suppress(Damaged):
                return self._view.heap.get(kind, [owner], [self._blobs[kind][owner]])[0]
        return None

    def _readable(self, statement: str, first: int, last: int) -> list[Any]:
        """The rows of a query for a range of keys, apart from those on damaged pages."""
        if last - first < _ROWS_AT_A_TIME:
            with suppress(Damaged):
                rows = self._view.connection.run(statement, first, last)
                if len(rows) > last - first or first == last:  # a zeroed row can end a scan early
                    return rows
            if first >= last:
                return []
        middle = (first + last) // 2
        return self._readable(statement, first, middle) + self._readable(
            statement, middle + 1, last
        )

    @cached_property
    def _identities(self) -> dict[int, int]:
        """By image, from the index of the table of images."""
        listed = "SELECT id FROM images INDEXED BY images_by_identity WHERE identity = ?"
        identities: dict[int, int] = {}
        for identity in self._blobs["label"]:
            with suppress(Damaged):
                identities |= {n: identity for (n,) in self._view.connection.run(listed, identity)}
        return identities

    @cached_property
    def _model(self) -> Model:
        return load(self._view.model_file())
