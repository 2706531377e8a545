"""Find the things in whole images."""

import numbers
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.data.csv_files import write_csv
from nearkin.data.frames import whole_frames
from nearkin.data.readers import Data, as_data_sets, is_path, is_same_data, read_listings
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import Skipped
from nearkin.data.storage.locations import join
from nearkin.detection.detector import Detector
from nearkin.detection.opening import DetectorLike, open_detector
from nearkin.detection.photos import detect_in_catalog
from nearkin.errors import require
from nearkin.files import PathLike, as_path, make_folder
from nearkin.progress import log
from nearkin.records import JsonObject, as_dict, optional
from nearkin.settings.values import ColumnNames
from nearkin.wording import some_of

_COLUMNS = ("path", "x", "y", "w", "h", "score")
# What DATA may say of a whole image: the table's column, and the catalog's.
_CARRIED = {
    "label": "labels",
    "camera": "cameras",
    "domain": "domains",
    "group": "groups",
    "split": "parts",
}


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
    listings = read_listings(sets, ReadOptions.parse(columns, images, unknown_labels, encoding))
    catalogs = [_whole_images(listing.whole()) for listing in listings]
    carried = [name for name, own in _CARRIED.items() if _any_has(catalogs, own)]
    header = (*_COLUMNS, *carried)
    tally = _Tally(threshold or opened.threshold, table and str(table))
    rows = (row for each in catalogs for row in _rows(opened, each, table, carried, tally))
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
    detector: Detector, catalog: Catalog, table: Path | None, carried: Sequence[str], tally: _Tally
) -> Iterator[tuple[object, ...]]:
    crowded = []
    for index, found in detect_in_catalog(detector, catalog, tally.threshold):
        record = catalog[index]
        tally.images += 1
        tally.boxes += len(found)
        if not found:
            tally.empty.append(record.path)
        if record.label and len(found) > 1:
            crowded.append(record.path)
        path = record.path if table is None else _path_from(table, catalog, index)
        cells = [getattr(record, name) for name in carried]
        for row, score in enumerate(found.scores.tolist()):
            yield path, *found.box(row), round(score, 4), *cells
    catalog.skipped.agree(alone=True)
    tally.skipped_images.update(catalog.skipped.agreed.values())
    if crowded:
        log.warning(
            "Every box has its image's label, which may be wrong where there are several: "
            f"{some_of(crowded)}."
        )


def _path_from(table: Path, catalog: Catalog, index: int) -> str:
    """Relative paths in a table start at its folder."""
    assert catalog.root is not None
    place = join(catalog.root, catalog.paths[index])
    if not isinstance(place, Path):
        return str(place)
    image, folder = place.parent.resolve() / place.name, table.parent.resolve()
    is_on_one_drive = image.anchor == folder.anchor
    return Path(os.path.relpath(image, folder) if is_on_one_drive else image).as_posix()
