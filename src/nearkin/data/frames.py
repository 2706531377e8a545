"""Whole frames with their boxes, where a catalog has a record for each box."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category, Indices
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.viewing import upright_size
from nearkin.data.readers.frame_names import frame_in
from nearkin.data.skipped import Skipped
from nearkin.progress import log, progress
from nearkin.wording import counted, some_of

Boxes = NDArray[np.float32]  # (boxes, 4) of x, y, width and height


@dataclass(frozen=True)
class Frames:
    """What a detector learns from, or is measured on.

    Attributes:
        catalog: a record for each frame, with no box and no label.
        things: each frame's boxes. A frame with none shows only the background.
        ignored: each frame's regions that count neither as things nor as background.
    """

    catalog: Catalog
    things: Sequence[Boxes]
    ignored: Sequence[Boxes]

    @staticmethod
    def of(catalog: Catalog, ignored_labels: Collection[str] = ()) -> "Frames":
        """A record without a box is an empty frame, unless its label says that a thing is there."""
        whole, rows_of_frames = whole_frames(catalog)
        boxes = np.full((len(whole), 4), np.nan, np.float32) if whole.boxes is None else whole.boxes
        is_boxed = np.isfinite(boxes[:, 0])
        is_ignored = whole.labels.has(ignored_labels)
        is_unplaced = ~is_boxed & (whole.labels.codes != MISSING)
        is_unplaced &= is_boxed.any() or whole.num_classes > 1  # or it is a folder of backgrounds
        if is_unplaced.any():
            labels = whole.labels.take(np.flatnonzero(is_unplaced)).names.tolist()
            log.warning(
                f"Leaving out the frames of {counted(int(is_unplaced.sum()), 'row')} with a label "
                f"and no box: {some_of(labels)}. If that means empty, give it as --unknown-labels."
            )
        used = [rows for rows in rows_of_frames if not is_unplaced[rows].any()]
        return Frames(
            _one_record_each(whole, used),
            [boxes[rows][is_boxed[rows] & ~is_ignored[rows]] for rows in used],
            [boxes[rows][is_boxed[rows] & is_ignored[rows]] for rows in used],
        )

    @staticmethod
    def combine(sets: Sequence["Frames"]) -> "Frames":
        """Several data sets, as domains."""
        return Frames(
            Catalog.combine([each.catalog for each in sets]),
            [boxes for each in sets for boxes in each.things],
            [boxes for each in sets for boxes in each.ignored],
        )

    def __len__(self) -> int:
        return len(self.catalog)

    @property
    def counts(self) -> NDArray[np.int64]:
        """Of the things in each frame."""
        return np.array(list(map(len, self.things)), np.int64)

    def take(self, indices: Indices) -> "Frames":
        return Frames(
            self.catalog.take(indices),
            [self.things[index] for index in indices],
            [self.ignored[index] for index in indices],
        )

    def labelled_by_boxes(self) -> Catalog:
        """For a run's fingerprint, to which a moved box is then a changed label."""
        both = zip(self.things, self.ignored, strict=True)
        texts = (f"{things.tolist()} {ignored.tolist()}" for things, ignored in both)
        return replace(self.catalog, labels=Category.of(texts))

    def read_sizes(self) -> NDArray[np.int64]:
        """(frames, 2): each upright width and height, or ones for a frame that cannot be read."""
        sizes = np.ones((len(self), 2), np.int64)
        with progress("Measuring frames", len(self)) as advance:
            for index in range(len(self)):
                with suppress(Unreadable), open_image(self.catalog.image(index)) as image:
                    sizes[index] = upright_size(image)
                advance()
        return sizes

    def within(self, sizes: NDArray[np.int64]) -> "Frames":
        """With the boxes in pixels, cut to their frames, and each given once."""
        things = list(map(_within, self.things, sizes))
        kept = Frames(self.catalog, things, list(map(_within, self.ignored, sizes)))
        if (lost := self.counts - kept.counts).any():
            paths = [self.catalog.paths[index] for index in np.flatnonzero(lost).tolist()]
            log.warning(
                f"Leaving out {lost.sum():,} of the boxes, as they repeat another or lie outside "
                f"their frame, in {some_of(paths)}."
            )
        return kept


def whole_frames(catalog: Catalog) -> tuple[Catalog, list[list[int]]]:
    """The records followed by the empty frames, and which of those rows show each frame."""
    if (empty := catalog.empty_frames) is not None:
        catalog = replace(Catalog.concatenate([catalog, empty]), empty_frames=None)
    rows: dict[tuple[int, str], list[int]] = {}
    for row, frame in enumerate(zip(catalog.domains.codes.tolist(), catalog.paths, strict=True)):
        rows.setdefault(frame, []).append(row)
    return catalog, list(rows.values())


def _one_record_each(catalog: Catalog, rows_of_frames: Sequence[list[int]]) -> Catalog:
    """A group such as a track belongs to a thing, and says nothing of where its frame is from."""
    frames = catalog.take(np.array([rows[0] for rows in rows_of_frames], np.int64))
    blank = Category.blank(len(frames))
    are_of_things = any(np.ptp(catalog.groups.codes[rows]) for rows in rows_of_frames)
    groups = blank if are_of_things else frames.groups
    if are_of_things or catalog.grouping in ("found", "absent"):
        in_videos = map(frame_in, frames.paths)
        groups = Category.of(of.video if of else groups[row] for row, of in enumerate(in_videos))
    return replace(frames, labels=blank, groups=groups, boxes=None, skipped=Skipped(len(frames)))


def _within(boxes: Boxes, size: NDArray[np.int64]) -> Boxes:
    are_shares = (boxes.max(axis=1, initial=0) <= 1)[:, None]  # as `corners_in` reads them
    boxes = np.where(are_shares, boxes * np.tile(size, 2), boxes)
    starts = boxes[:, :2].clip(0, size)
    sides = (boxes[:, :2] + boxes[:, 2:]).clip(0, size) - starts
    inside = np.hstack([starts, sides])[sides.min(axis=1, initial=1) >= 1]
    return np.unique(inside, axis=0).astype(np.float32)
