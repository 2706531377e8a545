"""Find the things in whole images and videos."""

import numbers
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.boxes import Box
from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.data.csv_files import write_csv
from nearkin.data.frames import whole_frames
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.video import Video
from nearkin.data.readers import Data, as_data_sets, is_path, is_same_data, read_listings
from nearkin.data.readers.frame_names import frame_name, takes_frame_column
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.videos import is_moving
from nearkin.data.skipped import Skipped
from nearkin.data.storage.locations import join
from nearkin.detection.detector import Detector
from nearkin.detection.opening import DetectorLike, open_detector
from nearkin.detection.photos import detect_in_catalog
from nearkin.detection.tracking import follow
from nearkin.detection.tracking.tracks import by_frame
from nearkin.errors import require
from nearkin.files import PathLike, as_path, make_folder
from nearkin.progress import log
from nearkin.records import JsonObject, as_dict, optional
from nearkin.settings.values import ColumnNames
from nearkin.wording import some_of

_COLUMNS = ("path", "x", "y", "w", "h", "score")
_VIDEO_COLUMNS = ("frame", "track")
# What DATA may say of a whole image: the table's column, and the catalog's.
_CARRIED = {
    "label": "labels",
    "camera": "cameras",
    "domain": "domains",
    "group": "groups",
    "split": "parts",
}


class _Searched(NamedTuple):
    row: int
    things: Iterator[JsonObject]
    is_crowded: bool


@dataclass
class _Tally:
    """Attributes:
    empty: the images in which nothing was found.
    skipped_images: why each of the others could not be read.
    """

    threshold: float
    out: str | None = None
    images: int = 0
    boxes: int = 0
    empty: list[str] = field(default_factory=list)
    skipped_images: dict[str, str] = field(default_factory=dict)
    results: list[JsonObject] | None = optional()


def detect(
    detector: DetectorLike,
    data: Data,
    out: PathLike | None = None,
    *,
    threshold: float | None = None,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Write a row for each thing: `path`, `x`, `y`, `w`, `h` and `score`, an image's surest first.

    A video's rows also have its `frame` and `track`, both from 1.

    Args:
        detector: a run of `train_detector`, its ONNX file, or a transformers object detector.
        data: DATA, a list of DATA, or images. Any boxes that it has are ignored.
        out: the CSV file, which is DATA for every command. Without it the rows are returned.
        threshold: the least score of a box, in place of the detector's own.

    Returns:
        The numbers of `images` and `boxes`, the images that are `empty`, the `skipped_images`, the
        `threshold`, and without `out` the rows as `results`.
    """
    is_score = isinstance(threshold, numbers.Real) and 0 < float(threshold) <= 1
    require(threshold is None or is_score, f"--threshold must be in (0, 1]; got {threshold!r}.")
    sets = as_data_sets(data)
    require(sets, "data is empty. Give at least one image, folder or table.")
    table = None if out is None else _checked_table(as_path("out", out), sets)
    opened = open_detector(detector, device)
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    listings = read_listings(sets, replace(options, keeps_videos=True))
    catalogs = [_whole_images(listing.whole()) for listing in listings]
    carried = [name for name, own in _CARRIED.items() if _any_has(catalogs, own)]
    videos = [
        np.array([is_moving(each.image(row)) for row in range(len(each))], bool)
        for each in catalogs
    ]
    header = (*_COLUMNS, *(_VIDEO_COLUMNS if any(map(np.any, videos)) else ()), *carried)
    tally = _Tally(threshold or opened.threshold, str(table) if table else None)
    rows = (
        [row.get(name, "") for name in header]
        for catalog, are_videos in zip(catalogs, videos, strict=True)
        for row in _rows(opened, catalog, are_videos, table, tally)
    )
    if table is None:
        tally.results = [dict(zip(header, row, strict=True)) for row in rows]
    else:
        require(
            all(catalog.root for catalog in catalogs),
            "A table cannot point to images that are in no file. Leave out `out` to get the rows.",
        )
        make_folder(table.parent)
        write_csv(table, header, rows)
    return as_dict(tally)


def _checked_table(table: Path, sets: Sequence[Data]) -> Path:
    require(
        table.suffix.lower() == ".csv" and not table.is_dir(),
        f"--out must be a CSV file, like boxes.csv; got {table}.",
    )
    require(
        not any(is_path(data) and is_same_data(data, table) for data in sets),
        f"{table} is also the DATA, and would be lost. Give another --out.",
    )
    return table


def _whole_images(catalog: Catalog) -> Catalog:
    """Each image once. The labels of boxes say nothing of the new ones, and are left out."""
    whole, rows_of_images = whole_frames(catalog)
    firsts = whole.take(np.array([rows[0] for rows in rows_of_images]))
    if catalog.num_boxes:
        log.info("The boxes that the data has, and their labels, are not used.")
        firsts = replace(firsts, labels=Category.blank(len(firsts)))
    return replace(firsts, boxes=None, skipped=Skipped(len(firsts)))


def _any_has(catalogs: Sequence[Catalog], column: str) -> bool:
    return any(len(getattr(catalog, column).names) for catalog in catalogs)


def _rows(
    detector: Detector,
    catalog: Catalog,
    are_videos: NDArray[np.bool_],
    table: Path | None,
    tally: _Tally,
) -> Iterator[JsonObject]:
    """Those of the photos, and then those of the videos."""
    photos, videos = (catalog.take(np.flatnonzero(own)) for own in (~are_videos, are_videos))
    crowded = []
    for own, search in ((photos, _in_photos), (videos, _in_videos)):
        for index, things, is_crowded in search(detector, own, tally):
            record = own[index]
            if record.label and is_crowded:
                crowded.append(record.path)
            path = record.path if table is None else _path_from(table, own, index)
            cells = {name: getattr(record, name) for name in _CARRIED}
            before = tally.boxes
            for thing in things:
                tally.boxes += 1
                is_still_by_name = "frame" in thing and not takes_frame_column(path)
                name = frame_name(path, thing["frame"]) if is_still_by_name else path
                yield {"path": name, **thing, **cells}
            if tally.boxes == before:
                tally.empty.append(record.path)
    catalog.skipped.agree(alone=True)
    tally.skipped_images.update(catalog.skipped.agreed.values())
    if crowded:
        log.warning(
            "Every box has its image's label, which may be wrong where there are several: "
            f"{some_of(crowded)}."
        )


def _in_photos(detector: Detector, photos: Catalog, tally: _Tally) -> Iterator[_Searched]:
    for index, found in detect_in_catalog(detector, photos, tally.threshold):
        tally.images += 1
        things = (_thing(found.box(row), score) for row, score in enumerate(found.scores.tolist()))
        yield _Searched(index, things, len(found) > 1)


def _in_videos(detector: Detector, videos: Catalog, tally: _Tally) -> Iterator[_Searched]:
    for index in range(len(videos)):
        video = Video(videos.image(index))
        try:
            tracks = follow(video, detector, threshold=tally.threshold)
        except Unreadable as error:
            videos.skip(index, error.reason)
            continue
        tally.images += video.count
        things = (
            _thing(box, score) | {"frame": frame, "track": track}
            for frame, track, box, score in by_frame(tracks)
        )
        yield _Searched(index, things, len(tracks) > 1)


def _thing(box: Box, score: float) -> JsonObject:
    return dict(zip(_COLUMNS[1:], (*box, round(score, 4)), strict=True))


def _path_from(table: Path, catalog: Catalog, index: int) -> str:
    """Relative paths in a table start at its folder."""
    assert catalog.root is not None
    place = join(catalog.root, catalog.paths[index])
    if not isinstance(place, Path):
        return str(place)
    image, folder = place.parent.resolve() / place.name, table.parent.resolve()
    is_on_one_drive = image.anchor == folder.anchor
    return Path(os.path.relpath(image, folder) if is_on_one_drive else image).as_posix()
