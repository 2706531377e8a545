"""A case is one question for a person: who these photos show, or whether a label is right."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from nearkin.errors import InputError
from nearkin.galleries.backend import NO_ID, Change, Vectors, View
from nearkin.galleries.finding import enrolled_ids
from nearkin.galleries.reviewing.notes import read_notes, write_notes
from nearkin.records import optional

Kind = Literal["photos", "suspect", "split"]

_KEY = re.compile(r"(suspect|split):(\d{1,18}):(\d{1,18})")
_SHOWN_IMAGES = {"photos": 3, "suspect": 3, "split": 6}  # of an identity
_MOST_COMPARED = 500  # of its images, the newest


@dataclass(frozen=True)
class Sample:
    """An identity, with the `ids` of those of its `images` that look most like what is in doubt."""

    label: str
    images: int
    ids: list[int]
    score: float | None = optional()


@dataclass(frozen=True)
class Case:
    """See `Review.cases`."""

    kind: Kind
    key: str
    ids: list[int]
    identities: list[Sample] = field(default_factory=list)


class Doubt(NamedTuple):
    """A case in brief. Its ids are waiting photos; or two images that stand for two identities."""

    kind: Kind
    ids: list[int]


def case_of(view: View, doubt: Doubt) -> Case:
    kind, ids = doubt
    if kind == "photos":
        return Case(kind, f"{kind}:{ids[0]}:{len(ids)}", ids)
    key = f"{kind}:{ids[0]}:{ids[1]}"
    first, second = view.vectors(np.array(ids))
    if kind == "suspect":
        samples = [sample_of(view, number, first, kind, without=ids[0]) for number in ids]
        return Case(kind, key, ids[:1], samples)
    samples = [sample_of(view, ids[0], second, kind), sample_of(view, ids[1], first, kind)]
    return Case(kind, key, [], samples)


def sample_of(view: View, image: int, like: Vectors, kind: Kind, without: int = NO_ID) -> Sample:
    """Of the identity that has this image."""
    members = view.members(view.identities(np.array([image])))
    ids = members[members != without][-_MOST_COMPARED:]
    nearest = ids[np.argsort(-view.vectors(ids) @ like, kind="stable")[: _SHOWN_IMAGES[kind]]]
    (entry,) = view.entries(np.array([image]))
    return Sample(entry.record.label, len(members), nearest.tolist())


def set_dismissed(change: Change, key: str, is_dismissed: bool) -> None:
    """Note that the labels of a suspect or a split are right, or take that back."""
    if not (parts := _KEY.fullmatch(key)):
        raise InputError(f"{key!r:.100} is not the key of a suspect or of a split identity.")
    kind, ids, other = parts[1], enrolled_ids(change, [int(parts[2])]), int(parts[3])
    (note,) = read_notes(change, ids)
    if kind == "suspect":
        note = replace(note, is_cleared=is_dismissed or None)
    else:
        others = [number for number in note.differs_from or [] if number != other]
        note = replace(note, differs_from=[*others, other] if is_dismissed else others)
    write_notes(change, ids, [note])
