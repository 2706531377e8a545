"""Taking back the last change that still stands, from what it left in the history."""

import json
from dataclasses import replace
from itertools import groupby

import numpy as np

from nearkin.errors import InputError, require
from nearkin.galleries.backend import Change, Integers, Memo
from nearkin.galleries.contents import parts_of
from nearkin.galleries.deciding.decider import Decider
from nearkin.galleries.history import Facts, Line, facts_of, last_standing, line_of
from nearkin.galleries.notes import notes_of
from nearkin.galleries.reembedding import go_back_to_previous
from nearkin.progress import log
from nearkin.wording import counted


def undo(change: Change, decider: Decider, device: str, expected: int | None) -> Line:
    """One that cannot be taken back is passed over, so that the next undo reaches those before."""
    if (last := last_standing(change)) is None:
        raise InputError("The gallery has no change left to take back.")
    event, facts = last.event, facts_of(last.event)
    require(
        expected in (None, event.change),
        f"The change to take back next is {event.change}, not {expected}. Nothing was undone.",
    )
    line = line_of(change, event, is_undone=True)
    if obstacle := _obstacle(change, event.kind, facts):
        log.warning(f"{obstacle} Another undo takes back the change before it.")
        change.facts |= {"undoes": event.change, "passes_over": True, "is_exact": False}
        change.remember([Memo(np.empty(0, np.int64), {"step": "passed"})])  # or it left no trace
        return replace(line, is_undone=False)

    is_exact = last.is_exact and not (facts.erased or facts.erased_strangers)
    change.facts |= {"undoes": event.change, "is_exact": is_exact}
    memos = change.memos(event.change)
    calibrations = [memo.content["old"] for memo in memos if memo.content["step"] == "calibrated"]
    calibration = calibrations[0] if calibrations else change.calibration()
    _reverse(change, memos, facts)
    _take_back_added(change, np.arange(facts.added) + facts.first_id)
    _take_back_detector(change, facts)
    if event.kind == "upgrade":
        go_back_to_previous(change, device)
    if is_exact:
        decider.go_back(change, calibration, facts.uncalibrated)
    else:
        decider.go_back(change, calibration, change.state.uncalibrated)
        if calibrations:
            decider.recalibrate(change)
    return line


def _obstacle(change: Change, kind: str, facts: Facts) -> str | None:
    if kind == "remove":
        return "The last change erased images, and those stay erased."
    previous = change.previous()
    if kind == "upgrade" and (previous is None or previous.name != facts.model):
        return "The last change is an earlier upgrade, and the model before that is gone."
    return None


def _reverse(change: Change, memos: list[Memo], facts: Facts) -> None:
    for step, run in groupby(reversed(memos), lambda memo: memo.content["step"]):
        own = list(run)
        ids = np.concatenate([memo.ids for memo in own])
        if step == "relabelled":
            for memo in own:
                change.relabel(memo.ids, memo.content["label"])
        elif step == "described":
            identities = change.identities(np.array([memo.ids[0] for memo in own])).tolist()
            records = (memo.content["old"] for memo in own)
            change.set_records(dict(zip(identities, records, strict=True)))
        elif step in ("binned", "restored"):
            change.set_binned(ids, step == "restored")
        elif step == "strangers" and not facts.erased_strangers:
            change.erase(ids)
    if facts.erased_strangers:
        log.warning("The strangers that it erased stay erased, and any that it gave stay.")


def _take_back_added(change: Change, ids: Integers) -> None:
    """The gallery may have the only copy of an upload, so that is kept."""
    ids = ids[change.are_enrolled(ids)]
    is_reviewed = change.has("note", ids)
    is_reviewed[is_reviewed] = ["reviewed" in note for note in notes_of(change, ids[is_reviewed])]
    _queue_again(change, ids[is_reviewed])
    is_upload = change.has("upload", ids) & ~is_reviewed
    change.set_binned(ids[is_upload], True)
    change.erase(ids[~is_upload])
    if count := int(is_upload.sum()):
        log.info(f"Put {counted(count, 'upload')} in the bin.")


def _queue_again(change: Change, ids: Integers) -> None:
    for own, images in parts_of(change, ids):
        entries = [each._replace(record=each.record._replace(label="")) for each in images.entries]
        notes = [
            json.dumps({key: note[key] for key in note if key != "reviewed"}).encode()
            for note in notes_of(change, own)
        ]
        attachments = {**images.attachments, "note": notes}
        change.set_aside("review", replace(images, entries=entries, attachments=attachments))


def _take_back_detector(change: Change, facts: Facts) -> None:
    if facts.detector == "":
        change.set_detector(None)
    elif facts.detector is not None:
        log.warning("The detector that it replaced is gone. Give it again with --detector.")
