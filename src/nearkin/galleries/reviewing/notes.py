"""What a review notes beside an image. Erasing cannot reach into a note, so none has text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from nearkin.galleries.backend import Change, Integers, View
from nearkin.records import as_dict, optional


@dataclass(frozen=True)
class Note:
    """Times are in seconds since 1970.

    Attributes:
        time, size: when a waiting photo came, and the bytes that are stored for it.
        confidence, nearest: of the answer that it got, and the id of its first candidate's image.
        named: that id, if the answer gave the name.
        is_given: whether a user put it in the queue. The server's limits then do not apply.
        discarded, reviewed: when it was discarded, or enrolled from the queue.
        is_cleared: whether a person has found the label of a suspected image to be right.
        differs_from: an image of each identity that a person has found to be another one.
    """

    time: float | None = optional()
    size: int | None = optional()
    confidence: float | None = optional()
    nearest: int | None = optional()
    named: int | None = optional()
    is_given: bool | None = optional()
    discarded: float | None = optional()
    reviewed: float | None = optional()
    is_cleared: bool | None = optional()
    differs_from: list[int] | None = optional()

    def encoded(self) -> bytes:
        return json.dumps(as_dict(self)).encode()


def read_notes(view: View, ids: Integers) -> list[Note]:
    return list(map(_decoded, view.attachments("note", ids)))


@lru_cache(1 << 15)  # each look at the queue reads them all
def _decoded(note: bytes | None) -> Note:
    return Note(**json.loads(note or "{}"))


def write_notes(change: Change, ids: Integers, notes: Sequence[Note]) -> None:
    change.attach("note", ids, [note.encoded() for note in notes])
