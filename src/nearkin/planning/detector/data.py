"""Reading a detector's frames, and dividing them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.frame_holdout import FrameSplit, hold_out_frames
from nearkin.data.frames import Frames
from nearkin.data.readers import name_of_data, read_listing, read_listings
from nearkin.data.readers.options import ReadOptions
from nearkin.data.training_sets import TrainingSets, checked_sets
from nearkin.distributed.messages import failing_together
from nearkin.errors import did_you_mean, require
from nearkin.planning.plan import EarlierStart, Inputs
from nearkin.progress import log
from nearkin.settings.request import Request
from nearkin.wording import counted

_HOLDOUT = 0.15
_MOST_HELD_OUT = 500


class FrameData(NamedTuple):
    """The sizes are (things, 2): the width and height of each thing, and of its frame."""

    sets: TrainingSets
    split: FrameSplit
    frame_sizes: NDArray[np.int64]
    thing_sizes: NDArray[np.float32]


def read_frames(request: Request, inputs: Inputs, earlier: EarlierStart | None) -> FrameData:
    """Collective."""
    with failing_together():
        listed = _list_frames(request, inputs)
    catalogs = [frames.labelled_by_boxes() for frames in listed]
    snapshot = earlier.snapshot if earlier else None
    sets = checked_sets(catalogs, snapshot, "flag" if "validate" in request else "part")
    with failing_together():
        training, sizes = _measured(listed[0], sets.training)
        held_out = sets.validation and _measured(listed[1], sets.validation)[0]
    require(
        training.counts.any() and len(training) >= 2,
        f"A detector needs two frames or more, and a box in one of them. {_name(inputs)} has "
        f"{counted(len(training), 'frame')} and {training.counts.sum():,} boxes that it can use.",
    )
    if held_out:
        require(held_out.counts.any(), "The validation frames have no box that can be used.")
        split = FrameSplit(training, held_out, "another set")
    else:
        share = request.resolve("holdout", min(_HOLDOUT, _MOST_HELD_OUT / len(training)))
        split = hold_out_frames(training, share, request.resolve("seed"))
        if share and split.held_out is None:
            log.warning("There are too few frames to hold any out.")
    frame_sizes = np.repeat(sizes, training.counts, axis=0)
    return FrameData(sets, split, frame_sizes, np.vstack(training.things)[:, 2:])


def describe_frames(split: FrameSplit) -> list[str]:
    training, held_out = split.training, split.held_out
    empty = int((training.counts == 0).sum())
    notes = [f"Training on {_amount(training)}" + (f"; {empty:,} are empty." if empty else ".")]
    if held_out is None:
        return [*notes, "Nothing is held out, so quality will not be measured."]
    origins = {
        "groups": f"of {counted(len(held_out.catalog.groups.names), 'whole group')}",
        "time": "that come last, after a gap",
        "another set": "that were given for validation",
    }
    return [*notes, f"Holding out {_amount(held_out)}: those {origins[split.kind]}."]


def _list_frames(request: Request, inputs: Inputs) -> list[Frames]:
    """Those for training, and then any for validation."""
    flags = ("columns", "images", "unknown_labels", "encoding")
    options = ReadOptions.parse(*map(request.resolve, flags))
    listings = read_listings(inputs.data, options)
    sides = [[listing.select("train") for listing in listings]]
    require(
        any(catalog.num_boxes for catalog in sides[0]),
        f"{_name(inputs)} has no boxes, and a detector learns from boxes. Give an annotation "
        "tool's export, or a table with path, x, y, w and h. With none yet, try `nearkin detect "
        "facebook/detr-resnet-50`.",
    )
    validate = inputs.value_of("validate", request.resolve("validate"))
    if validate is not None:
        require(not request.resolve("holdout"), "Give --holdout or --validate, not both.")
        validating = [read_listing(validate, options, "validate")]
    else:
        validating = [x for x in listings if x.has_validation_part() and "holdout" not in request]
    if validating:
        sides.append([listing.evaluation(validating=True)[0] for listing in validating])
    ignored = request.resolve("ignore_labels") or ()
    labels = {name for side in sides for each in side for name in each.labels.names.tolist()}
    for label in ignored:
        require(label in labels, f"No box has the label {label}.{did_you_mean(label, labels)}")
    return [Frames.combine([Frames.of(catalog, ignored) for catalog in side]) for side in sides]


def _measured(frames: Frames, readable: Catalog) -> tuple[Frames, NDArray[np.int64]]:
    """The readable ones with their boxes in pixels, and each one's width and height."""
    frames = frames.take(np.flatnonzero(np.isin(frames.catalog.positions, readable.positions)))
    sizes = frames.read_sizes()
    return frames.within(sizes), sizes


def _amount(frames: Frames) -> str:
    return f"{counted(int(frames.counts.sum()), 'thing')} in {counted(len(frames), 'frame')}"


def _name(inputs: Inputs) -> str:
    return ", ".join(map(name_of_data, inputs.data))
