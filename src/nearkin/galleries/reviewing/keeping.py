"""Which photos wait for a review, and for how long."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.data.boxes import box_text
from nearkin.data.catalog import Record
from nearkin.data.images.exif import capture_day
from nearkin.data.images.sources import StoredImage
from nearkin.galleries.backend import Change, Entry, Integers, NewImages, Vectors, View
from nearkin.galleries.deciding.answers import Answer, Query
from nearkin.galleries.enrolling import thumbnail_of
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.originals import digest_of, file_of, in_memory
from nearkin.galleries.reviewing.notes import Note, read_notes

MOST_WAITING = 10_000  # photos that a server has kept; and as many that users have given
GRACE_SECONDS = 600  # in which a discarded photo can be brought back

_SURE_SHARE = 0.1  # of the false-accept rate
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Limits:
    """Of the photos that a server keeps. The oldest go first."""

    megabytes: float
    days: float


class Waiting(NamedTuple):
    """A photo as the queue stores it. One that has a file of its own needs no `upload`."""

    entry: Entry
    vector: Vectors
    thumbnail: bytes | None
    upload: bytes | None
    note: Note


def needs_review(answer: Answer, false_accept_rate: float) -> bool:
    """Unknown, or named by less than a wide margin. A blank or unreadable photo is neither."""
    if answer.label is None:
        return bool(answer.candidates) or answer.reason == "nothing enrolled"
    return (answer.confidence or 0) < 1 - _SURE_SHARE * false_accept_rate


def note_on(answer: Answer) -> Note:
    nearest = answer.candidates[0].id if answer.candidates else None
    named = None if answer.label is None else nearest
    return Note(time=time.time(), confidence=answer.confidence, nearest=nearest, named=named)


def from_upload(image: StoredImage, query: Query, answer: Answer) -> Waiting:
    """Without a day of its own, a photo counts as taken on the day that it came."""
    file = file_of(image)
    image = in_memory(file, image.name, image.box)
    day = query.group or capture_day(image) or time.strftime("%Y-%m-%d")
    record = Record(answer.path, group=day, box=box_text(image.box))
    thumbnail = thumbnail_of(image)
    note = replace(note_on(answer), size=len(file) + len(thumbnail))
    entry = Entry(record, "", digest_of(file, image.box))
    return Waiting(entry, query.vector, thumbnail, file, note)


def as_images(photos: Sequence[Waiting]) -> NewImages:
    entries, vectors, thumbnails, uploads, notes = zip(*photos, strict=True)
    encoded = [note.encoded() for note in notes]
    return NewImages(
        entries, np.stack(vectors), {"thumbnail": thumbnails, "upload": uploads, "note": encoded}
    )


def read_waiting(view: View, ids: Integers) -> list[Waiting]:
    columns = (
        view.entries(ids),
        view.vectors(ids),
        view.attachments("thumbnail", ids),
        view.attachments("upload", ids),
        read_notes(view, ids),
    )
    return [Waiting(*each) for each in zip(*columns, strict=True)]


def overdue(view: View, limits: Limits | None) -> Integers:
    """The ids of the waiting photos that are to be erased now."""
    ids, now = view.pile("review")[::-1], time.time()  # the newest first
    notes = read_notes(view, ids)
    is_due = np.array([now - (note.discarded or now) > GRACE_SECONDS for note in notes], bool)
    if limits is not None:
        is_limited = np.array([not note.is_given for note in notes], bool) & ~is_due
        ages = np.array([now - (note.time or now) for note in notes])
        sizes = np.array([note.size or 0 for note in notes])
        is_due |= is_limited & (
            (ages > limits.days * _SECONDS_A_DAY)
            | (np.cumsum(sizes * is_limited) > limits.megabytes * 1e6)
            | (np.cumsum(is_limited) > MOST_WAITING)
        )
    due: Integers = ids[is_due]
    return due


class Digests:
    """Of the waiting photos, so that one which comes twice waits once."""

    def __init__(self) -> None:
        self._by_id: dict[int, str] = {}

    def of(self, view: View) -> dict[int, str]:
        known, ids = self._by_id, view.pile("review").tolist()
        new = [number for number in ids if number not in known]
        entries = view.entries(np.array(new, np.int64))
        known = known | {number: entry.digest for number, entry in zip(new, entries, strict=True)}
        self._by_id = {number: known[number] for number in ids}
        return self._by_id


def keep(change: Change, photos: Sequence[Waiting], digests: Digests) -> int:
    """Returns how many were new to the gallery and its queue."""
    by_digest = {photo.entry.digest: photo for photo in photos}
    enrolled = change.entries(change.find("digest", by_digest))
    held = {*digests.of(change).values(), *(entry.digest for entry in enrolled)}
    if new := [photo for digest, photo in by_digest.items() if digest not in held]:
        change.set_aside("review", as_images(new))
    return len(new)


def without_erased(view: View, photos: Sequence[Waiting]) -> list[Waiting]:
    """Without those that were named after an image which has since gone."""
    named = np.array([photo.note.named or 0 for photo in photos], np.int64)
    paired = zip(photos, view.are_enrolled(named), strict=True)
    return [photo for photo, is_there in paired if is_there or photo.note.named is None]


def stop_waiting(change: Change, enrolled: Integers, digests: Digests) -> None:
    """Erase the queue's copies of these images."""
    if change.state.review and len(enrolled):
        own = {entry.digest for ids in in_chunks(enrolled) for entry in change.entries(ids)}
        copies = [number for number, digest in digests.of(change).items() if digest in own]
        change.erase(np.array(copies, np.int64))
