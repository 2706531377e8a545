"""What a change leaves in the history so that it can be taken back, and how that reads.

Its facts are numbers. Whatever tells of images is in memos, which go when those are erased.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from nearkin.galleries.backend import Change, ChangeKind, Event, Integers, Mask, Memo, View
from nearkin.models.trained_classes import TrainedClasses
from nearkin.records import as_dict, from_dict
from nearkin.wording import counted, some_of

Step = Literal["added", "relabelled", "described", "binned", "restored", "strangers", "calibrated"]

_FIRST_KINDS = ("create", "convert")
_UNSEEN_KINDS = ("stage", "reindex")  # they change no answer
_MOST_NAMED = 100  # images of an add, whose labels the history gives
_MOST_SENTENCES = 3
_MOST_SEARCHED = 100_000  # changes, for the labels that images have had
_EVENTS_AT_A_TIME = 64
_NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Facts:
    """Attributes:
    model, uncalibrated: as the change found them.
    detector: likewise, if it changed that.
    first_id, added: the ids that it gave.
    erased, erased_strangers: how many are gone for good. The first includes the bin.
    undoes: the change that an undo took back, or `passes_over` because it could not.
    is_exact: whether the gallery then was just as it had been before that change.
    """

    model: str = ""
    detector: str | None = None
    uncalibrated: int = 0
    first_id: int = 0
    added: int = 0
    erased: int = 0
    erased_strangers: int = 0
    described: int = 0
    undoes: int = 0
    passes_over: bool = False
    is_exact: bool = True


@dataclass(frozen=True)
class Line:
    """See `Gallery.history`."""

    change: int
    time: str
    kind: ChangeKind
    by: str
    description: str
    is_undone: bool


class Last(NamedTuple):
    """The change that is next to be undone. It `is_exact` if nothing was erased since."""

    event: Event
    is_exact: bool


def memo(step: Step, ids: Integers, **content: object) -> Memo:
    return Memo(ids, {"step": step, **content})


def by_identity(view: View, ids: Integers) -> list[Integers]:
    identities = view.identities(ids)
    order = np.argsort(identities, kind="stable")
    starts = np.unique(identities[order], return_index=True)[1]
    return np.split(ids[order], starts[1:]) if len(ids) else []


def remember_by_label(change: Change, step: Step, ids: Integers, **content: object) -> None:
    """A memo for each `label` that they have."""
    groups = by_identity(change, ids)
    entries = change.entries(np.array([own[0] for own in groups], np.int64))
    labelled = sorted(zip((entry.record.label for entry in entries), groups, strict=True))
    change.remember([memo(step, own, label=label, **content) for label, own in labelled])


def facts_of(event: Event) -> Facts:
    return from_dict(Facts, event.facts)


@contextmanager
def recording(change: Change, kind: ChangeKind) -> Iterator[None]:
    """Notes what the states before and after it show. Other edits leave their own memos."""
    before, calibration = change.state, change.calibration()
    may_change_strangers = kind in ("calibrate", "upgrade")
    strangers = change.strangers() if may_change_strangers else _NO_IDS
    yield
    after = change.state
    added = np.arange(before.next_id, after.next_id)
    strangers_after = change.strangers() if may_change_strangers else _NO_IDS
    if 0 < len(added) <= _MOST_NAMED:
        remember_by_label(change, "added", added)
    if len(new := np.setdiff1d(strangers_after, strangers)):
        change.remember([memo("strangers", new)])
    if kind not in ("remove", "undo") and change.calibration() != calibration:
        change.remember([memo("calibrated", _NO_IDS, old=calibration)])
    facts = Facts(
        model=before.model.name,
        detector=None if after.detector == before.detector else before.detector,
        uncalibrated=before.uncalibrated,
        first_id=before.next_id,
        added=len(added),
        erased=before.images + before.bin + len(added) - after.images - after.bin,
        erased_strangers=len(np.setdiff1d(strangers, strangers_after)),
    )
    change.facts = as_dict(facts) | change.facts


def are_trained(view: View, trained: TrainedClasses, identities: Integers) -> Mask:
    """Whether a model trained on these enrolled identities, going by any label that they had."""
    named = view.labels(identities)
    found = trained.among([named[each].label for each in identities.tolist()])
    if found.all() or not trained.filters:
        return found
    events = view.history(_MOST_SEARCHED)
    changes = [each.change for each in events if each.kind in ("relabel", "move")]
    memos = [each for change in (view.state.change + 1, *changes) for each in view.memos(change)]
    former = [each for each in memos if each.content["step"] == "relabelled"]
    was_trained = trained.contains(each.content["label"] for each in former)
    ids = np.concatenate([_NO_IDS, *(each.ids for each in compress(former, was_trained))])
    return found | np.isin(identities, view.identities(ids))


def last_standing(view: View) -> Last | None:
    is_exact, before = True, view.state.change + 1
    while events := view.history(_EVENTS_AT_A_TIME, before):
        for event in (each for each in events if each.change < before):
            if event.kind in _FIRST_KINDS:
                return None
            if event.kind == "undo":
                facts = facts_of(event)
                is_exact, before = is_exact and facts.is_exact, facts.undoes
            elif event.kind in _UNSEEN_KINDS:
                before = event.change
            else:
                return Last(event, is_exact)
    return None


def last_lines(view: View, count: int) -> list[Line]:
    """The newest first."""
    events: list[Event] = []
    before = None
    while len(events) < count and (some := view.history(_EVENTS_AT_A_TIME, before)):
        events += [event for event in some if event.kind not in _UNSEEN_KINDS]
        before = some[-1].change
    undos = (facts_of(event) for event in events if event.kind == "undo")
    undone = {facts.undoes for facts in undos if not facts.passes_over}
    return [line_of(view, event, event.change in undone) for event in events[:count]]


def line_of(view: View, event: Event, is_undone: bool) -> Line:
    time = datetime.fromtimestamp(event.time, UTC).isoformat(timespec="seconds")
    return Line(event.change, time, event.kind, event.by, _description(view, event), is_undone)


def _description(view: View, event: Event) -> str:
    facts = facts_of(event)
    plain: dict[ChangeKind, str] = {
        "create": "Made the gallery.",
        "convert": "Made the gallery from another's contents.",
        "remove": f"Erased {counted(facts.erased, 'image')}.",
        "describe": f"Changed {counted(facts.described, 'record')}.",
        "calibrate": "Calibrated.",
        "upgrade": "Switched to another model.",
        "undo": f"{'Passed over' if facts.passes_over else 'Took back'} change {facts.undoes}.",
    }
    if event.kind in plain:
        return plain[event.kind]
    memos = view.memos(event.change)
    sentences = list(filter(None, map(_sentence, memos)))
    if facts.added:
        labels = [each.content["label"] for each in memos if each.content["step"] == "added"]
        whose = f" of {some_of(labels)}" if labels else ""
        sentences.insert(0, f"Added {counted(facts.added, 'image')}{whose}.")
    if not sentences:
        return "Changed the detector." if event.kind == "add" else "Changed images, since erased."
    more = len(sentences) - _MOST_SENTENCES
    return " ".join(sentences[:_MOST_SENTENCES]) + (f" And {more:,} more." if more > 0 else "")


def _sentence(memo: Memo) -> str:
    images, content = counted(int((memo.ids >= 0).sum()), "image"), memo.content
    match content["step"], content.get("way"):
        case "relabelled", "rename":
            return f"Renamed {content['label']} to {content['new']}."
        case "relabelled", "merge":
            return f"Merged {content['label']} into {content['new']}."
        case "relabelled", _:
            return f"Moved {images} from {content['label']} to {content['new']}."
        case "binned", _:
            return f"Put {images} of {content['label']} in the bin."
        case "restored", _:
            return f"Restored {images} of {content['label']}."
    return ""
