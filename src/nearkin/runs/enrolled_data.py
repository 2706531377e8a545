"""A run keeps to the images that a gallery had when it began, since a gallery goes on changing."""

import json
from dataclasses import replace

from nearkin.data.catalog import Record
from nearkin.distributed.messages import on_leader
from nearkin.errors import InputError
from nearkin.files import check_format_version, write_json
from nearkin.galleries.as_data import EnrolledImages, Roll, as_data
from nearkin.galleries.backend import Entry
from nearkin.planning.plan import Inputs
from nearkin.progress import log
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.training.checkpoints import list_checkpoints

_FORMAT_VERSION = 1


def with_rolls(inputs: Inputs, run: RunFolder) -> Inputs:
    """All ranks get the same. Collective."""
    data = list(map(as_data, inputs.data))
    places = [place for place, each in enumerate(data) if isinstance(each, EnrolledImages)]
    if not places:
        return inputs
    rolls = on_leader(lambda: _rolls([data[place] for place in places], run))
    for place, roll in zip(places, rolls, strict=True):
        data[place] = replace(data[place], roll=roll)
    return replace(inputs, data=data)


def save_rolls(inputs: Inputs, run: RunFolder) -> None:
    if rolls := [vars(each.roll) for each in inputs.data if isinstance(each, EnrolledImages)]:
        write_json(run.enrolled, {"format_version": _FORMAT_VERSION, "rolls": rolls})


def _rolls(galleries: list[EnrolledImages], run: RunFolder) -> list[Roll]:
    present = [gallery.present_roll() for gallery in galleries]
    saved = _saved(run) if _is_under_way(run) else []
    if len(saved) != len(present):
        return present
    rolls = []
    for gallery, now, then in zip(galleries, present, saved, strict=True):
        if not _is_same_gallery(now, then):
            rolls.append(now)
            continue
        if (now.ids, now.entries) != (then.ids, then.entries):
            log.warning(
                f"{gallery.place} has changed since this run began. The run keeps to the "
                f"{len(then.ids):,} images and the labels that it began with, and skips any that "
                "were removed. To train on the gallery as it is now, give a new --out."
            )
        rolls.append(then)
    return rolls


def _is_same_gallery(now: Roll, then: Roll) -> bool:
    """It may have moved, so its images tell."""
    digests = {number: entry.digest for number, entry in zip(now.ids, now.entries, strict=True)}
    earlier = zip(then.ids, then.entries, strict=True)
    are_same = [digests[number] == entry.digest for number, entry in earlier if number in digests]
    return bool(are_same) and all(are_same)


def _is_under_way(run: RunFolder) -> bool:
    if not (run.exists() and run.enrolled.exists()):
        return False
    record = Results(run).record
    return record.refit == "pending" if record.finished else bool(list_checkpoints(run.checkpoints))


def _saved(run: RunFolder) -> list[Roll]:
    try:
        saved = json.loads(run.enrolled.read_bytes())
        check_format_version(run.enrolled, saved["format_version"], _FORMAT_VERSION)
        return [
            Roll(**roll | {"entries": [Entry(Record(*r), *rest) for r, *rest in roll["entries"]]})
            for roll in saved["rolls"]
        ]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):  # the fingerprint alone then vouches for the data
        return []
