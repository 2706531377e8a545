"""All that there is to review, the most useful first."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from nearkin.forks import ThreadLock
from nearkin.galleries.backend import NO_ID, Integers, StoredModel, View
from nearkin.galleries.deciding.decider import calibration_of, known_suspects
from nearkin.galleries.deciding.rules import Reals
from nearkin.galleries.reviewing.cases import Doubt
from nearkin.galleries.reviewing.grouping import Grouping, least_cosine
from nearkin.galleries.reviewing.notes import Note, read_notes
from nearkin.galleries.reviewing.splits import Split, SplitFinder

_UNKNOWN_CONFIDENCE, _LEAST_CONFIDENCE = 0.5, 0.1
_SPARE_IMAGES = 3  # or an identity with one image would outweigh all others


class Agenda:
    """One for each open gallery. It remembers its work, so that a change costs little."""

    def __init__(self) -> None:
        self._working = ThreadLock()
        self._kept: tuple[StoredModel, Grouping, SplitFinder] | None = None

    def doubts(self, view: View) -> list[Doubt]:
        """A wrong label harms every answer, so those come first, in turn with the photos."""
        splits = (Doubt("split", [int(ids[0]) for ids in each]) for each in self.splits(view))
        in_turn = zip_longest(chain(_suspects(view), splits), self._groups(view))
        return list(filter(None, chain.from_iterable(in_turn)))

    def splits(self, view: View) -> list[Split]:
        with self._working:
            return self._kept_for(view)[1].find(view)

    def _groups(self, view: View) -> list[Doubt]:
        ids = view.pile("review")
        notes = read_notes(view, ids)
        ids = ids[np.array([note.discarded is None for note in notes], bool)]
        if not len(ids):
            return []
        bar = least_cosine(calibration_of(view), view.state.images, len(ids))
        with self._working:
            groups = self._kept_for(view)[0].of(view, ids, bar)
        members: dict[int, list[int]] = {}
        for group, number in zip(groups.tolist(), ids.tolist(), strict=True):
            members.setdefault(group, []).append(number)
        names, places = np.unique(groups, return_inverse=True)
        worth = np.bincount(places, usefulness(view, [n for n in notes if n.discarded is None]))
        order = np.argsort(-worth, kind="stable")  # among equals, the newest is first
        return [Doubt("photos", members[name]) for name in names[order].tolist()]

    def _kept_for(self, view: View) -> tuple[Grouping, SplitFinder]:
        model = view.state.model
        if self._kept is None or self._kept[0] != model:
            self._kept = model, Grouping(model.dim), SplitFinder(model.dim)
        return self._kept[1:]


def usefulness(view: View, notes: Sequence[Note]) -> Reals:
    """Of each photo. A group's is their sum.

    A photo that was nearly named probably shows an enrolled identity, and that gains the more from
    it, the fewer images it has.
    """
    confidences = [_UNKNOWN_CONFIDENCE if n.confidence is None else n.confidence for n in notes]
    nearest = np.array([NO_ID if note.nearest is None else note.nearest for note in notes])
    images = _images_of_identity(view, nearest)
    worth: Reals = np.maximum(confidences, _LEAST_CONFIDENCE) / np.sqrt(images + _SPARE_IMAGES)
    return worth


def _images_of_identity(view: View, ids: Integers) -> Integers:
    """0 for an image that is no longer enrolled."""
    is_there = view.are_enrolled(ids)
    identities = view.identities(ids[is_there])
    labels = view.labels(np.unique(identities))
    images = np.zeros(len(ids), np.int64)
    images[is_there] = [labels[identity].images for identity in identities.tolist()]
    return images


def _suspects(view: View) -> list[Doubt]:
    """Those that the gallery's changes have come upon, unless a person has cleared them."""
    likes = {pair[0]: pair[1] for pair in calibration_of(view).suspects}
    ids = np.array([each.id for each in known_suspects(view) if each.id >= 0], np.int64)
    noted = zip(ids.tolist(), read_notes(view, ids), strict=True)
    return [Doubt("suspect", [each, likes[each]]) for each, note in noted if not note.is_cleared]
