"""All that is still intact in a damaged database."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from nearkin.data.catalog import Record
from nearkin.data.images.decoding import Unreadable
from nearkin.embedding.model import load
from nearkin.galleries.backend import (
    ATTACHMENTS,
    Damaged,
    Entry,
    Integers,
    Loss,
    NewImages,
    NotEnrolled,
    Vectors,
)
from nearkin.galleries.contents import Contents, parts_that_fit_memory
from nearkin.galleries.local.view import SqliteView, parse_entry
from nearkin.galleries.originals import Originals
from nearkin.progress import progress

_LOST: Any = object()


def intact_contents(view: SqliteView, lose: Callable[[Loss], None]) -> Contents:
    """A damaged vector is made again if there is a picture. Without one, the image is lost."""
    state, salvage = view.state, _Salvage(view, lose)
    try:
        calibration = view.calibration()
    except Damaged:
        calibration = None
        lose(Loss("calibration"))
    strangers = np.arange(-2, view.header.next_stranger, -1)
    return Contents(
        model=state.model,
        model_file=view.model_file(),
        calibration=calibration,
        uncalibrated=state.uncalibrated,
        next_id=state.next_id,
        images=salvage.parts(np.arange(state.next_id)),
        strangers=(images for _, images in salvage.parts(strangers)),
    )


class _Salvage:
    def __init__(self, view: SqliteView, lose: Callable[[Loss], None]) -> None:
        self._view = view
        self._lose = lose
        self._model = cache(lambda: load(view.model_file()))

    def parts(self, candidates: Integers) -> Iterator[tuple[Integers, NewImages]]:
        """Of those ids that were never erased."""
        view = self._view
        stands = np.array([is_in is not False for is_in in _each(view.are_enrolled, candidates)])
        candidates = candidates[stands.astype(bool) | (candidates < 0)]
        has_upload = _each(partial(view.has, "upload"), candidates)
        for number, found in zip(candidates.tolist(), has_upload, strict=True):
            if found is _LOST and number >= 0:
                self._lose(Loss("image", number))
        ids = candidates[[found is not _LOST for found in has_upload]]
        if len(candidates) and candidates[0] < 0 and len(ids) < view.state.strangers:
            self._lose(Loss("strangers"))
        is_upload = np.array([found for found in has_upload if found is not _LOST], bool)
        with progress("Salvaging", len(ids)) as advance:
            for span in parts_that_fit_memory(is_upload):
                yield self._part(ids[span])
                advance(span.stop - span.start)

    def _part(self, ids: Integers) -> tuple[Integers, NewImages]:
        entries = [
            self._what_is_left(number) if entry is _LOST else entry
            for number, entry in zip(ids.tolist(), _each(self._view.entries, ids), strict=True)
        ]
        attached = {kind: _each(partial(self._view.attachments, kind), ids) for kind in ATTACHMENTS}
        vectors = _each(self._view.vectors, ids)
        for place, (number, entry) in enumerate(zip(ids.tolist(), entries, strict=True)):
            for kind, contents in attached.items():
                if contents[place] is _LOST:
                    contents[place] = None
                    self._lose(Loss(kind, number, entry.record.path, entry.record.label))
            if vectors[place] is _LOST:
                own = {kind: contents[place] for kind, contents in attached.items()}
                vectors[place] = self._embedded_again(number, entry, own)
        kept = [place for place, vector in enumerate(vectors) if vector is not None]
        return ids[kept], NewImages(
            [entries[place] for place in kept],
            np.array([vectors[place] for place in kept], np.float32),
            {kind: [contents[place] for place in kept] for kind, contents in attached.items()},
        )

    def _what_is_left(self, number: int) -> Entry:
        """Of an image whose label or record is damaged."""
        view = self._view
        (row,) = view.rows(np.array([number]))
        identity, blob = int(row["identity"]), int(row["entry"])
        try:
            (stored,) = view.identity_rows(np.array([identity]), must_exist=True)["label"].tolist()
            label = view.heap.get("a label", [identity], [stored])[0].decode()
        except Damaged:
            label = f"unnamed-{identity & 0xFFFFFFFF:08x}"
            self._lose(Loss("label", number, label=label))
        try:
            return parse_entry(view.heap.get("", [number], [blob])[0] if blob else None, label)
        except Damaged:
            self._lose(Loss("record", number, label=label))
            return Entry(Record("", label))

    def _embedded_again(self, number: int, entry: Entry, own: dict[Any, Any]) -> Vectors | None:
        originals = Originals(np.array([number]), [entry], lambda kind, _: [own[kind]])
        try:
            image, source = originals.best(0)
            vector: Vectors = self._model().embed([image])[0]
        except Unreadable:
            self._lose(Loss("image", number, entry.record.path, entry.record.label))
            return None
        if source == "thumbnail":
            self._lose(Loss("exact vector", number, entry.record.path, entry.record.label))
        return vector


def _each(read: Callable[[Integers], Sequence[Any] | Any], ids: Integers) -> list[Any]:
    """What it reads for each id, or `_LOST`."""
    try:
        found = read(ids)
        return found.tolist() if getattr(found, "ndim", 0) == 1 else list(found)
    except (Damaged, NotEnrolled):
        if len(ids) <= 1:
            return [_LOST] * len(ids)
        return _each(read, ids[: len(ids) // 2]) + _each(read, ids[len(ids) // 2 :])
