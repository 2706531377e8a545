"""Videos in DATA: each stands for its frames, and its tracks can be labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category, TextColumn
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.in_memory import ListSource
from nearkin.data.images.sources import StoredImage, address_of
from nearkin.data.images.video import Video, is_animated
from nearkin.data.readers.frame_names import frame_in, frame_name, is_video
from nearkin.data.readers.named_files import NamedFiles
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import ANIMATION_SUFFIXES, has_suffix
from nearkin.errors import require
from nearkin.wording import counted

_SAMPLED_ROWS = 1000
_STRETCHES_PER_TRACK = 4  # of a typical one


def is_moving(stored: StoredImage) -> bool:
    """Whether a file is a video, or an animated image. An upload is a photo, whatever its name."""
    source = stored.source
    if isinstance(source, ListSource) and not isinstance(
        source.images[stored.position], str | Path
    ):
        return False
    if not has_suffix(stored.name, ANIMATION_SUFFIXES):
        return is_video(stored.name)
    is_local = address_of(stored.source, stored.position) is not None  # or asking would be slow
    return (is_local or has_suffix(stored.name, (".gif",))) and is_animated(stored)


def with_frames(
    catalog: Catalog, files: TextColumn, options: ReadOptions, remarks: Remarks
) -> Catalog:
    """With a record for each frame in the place of each video. `files` start at its root."""
    sample = (files[row] for row in catalog.spread(_SAMPLED_ROWS))
    if options.keeps_videos or catalog.root is None or not any(map(is_video, sample)):
        return catalog
    rows: list[int] = []
    numbers: list[int] = []  # 0 for a photo
    for row, file in enumerate(files):
        own = _frame_numbers(catalog.image(row), options, remarks) if is_video(file) else [0]
        rows += [row] * len(own)
        numbers += own
    require(rows, " ".join(remarks.warnings))
    expanded = catalog.take(np.array(rows))
    if not len(catalog.groups.names) and not options.turns_off("group"):
        videos = (path if is_video(path) else "" for path in expanded.paths)
        expanded, remarks.columns["group"] = replace(expanded, groups=Category.of(videos)), "video"

    def of_frames(names: TextColumn) -> TextColumn:
        pairs = zip(names, numbers, strict=True)
        return TextColumn.of(frame_name(name, number) if number else name for name, number in pairs)

    return replace(
        expanded,
        source=NamedFiles(catalog.root, of_frames(files.take(np.array(rows)))),
        positions=np.arange(len(rows), dtype=np.uint32),
        paths=of_frames(expanded.paths),
    )


def _frame_numbers(stored: StoredImage, options: ReadOptions, remarks: Remarks) -> list[int]:
    try:
        numbers = [frame.number for frame in Video(stored).frames_with_progress("Counting frames")]
    except Unreadable as error:
        remarks.warnings.append(str(error))
        return []
    if options.most_frames is None or len(numbers) <= options.most_frames:
        return numbers
    most = counted(options.most_frames, "frame")
    remarks.notes.append(f"{most} are taken from each video, evenly spread.")
    return [numbers[int(at)] for at in np.linspace(0, len(numbers) - 1, options.most_frames)]


def with_stretches_as_groups(catalog: Catalog, remarks: Remarks) -> Catalog:
    """For tracks that are labels. The next frame is nearly the same image, and too easy a match."""
    frames = [frame_in(path) for path in catalog.paths]
    lengths = catalog.labels.counts()[catalog.labels.codes[catalog.labels.codes != MISSING]]
    if not len(lengths) or not any(frames):
        return catalog
    length = max(1, int(np.median(lengths)) // _STRETCHES_PER_TRACK)
    stretches = (
        f"{frame.video} from {frame.number - (frame.number - 1) % length:07}" if frame else ""
        for frame in frames
    )
    remarks.columns["group"] = f"stretches of {counted(length, 'frame')}"
    return replace(catalog, groups=Category.of(stretches))
