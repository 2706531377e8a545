"""The list of images in a data set, with their labels and what else is known of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.boxes import BoxesBuilder, box_at, box_text
from nearkin.data.columns import (
    MISSING,
    TEXT,
    Category,
    CategoryBuilder,
    Indices,
    TextColumn,
    TextColumnBuilder,
)
from nearkin.data.images.sources import FileSource, ImageSource, JoinedSource, StoredImage
from nearkin.data.skipped import Skipped
from nearkin.data.storage.locations import Location

Grouping = Literal["named", "found", "off", "absent"]


class Record(NamedTuple):
    """One image. An empty string is a missing value. `columns` has any other cells, as JSON."""

    path: str
    label: str = ""
    camera: str = ""
    domain: str = ""
    group: str = ""
    box: str = ""
    split: str = ""
    columns: str = ""


@dataclass(frozen=True)
class Catalog:
    """Records held in arrays, and the source of their images.

    Attributes:
        positions: where each record's image is in the source.
        paths: what the user calls each image. Only a source knows how to open one.
        skipped: shared with every catalog that is taken from this one.
        root: the folder that the paths start at, if they are paths.
        groups: images that were taken together, such as on one day.
        boxes: (records, 4) of x, y, width and height, with NaN for a whole image; or None.
        parts: each record's part of the data set, such as "train".
        columns: each record's other cells, as JSON.
        group_column: the column that the groups came from.
        grouping: whether the user "named" that column, it was "found" by its usual name, groups
            were turned "off", or they are "absent".
        empty_frames: the images that an export lists with nothing in them. They are no records,
            so `take` leaves them as they are, and only a detector learns from them.
    """

    source: ImageSource
    positions: NDArray[np.uint32]
    paths: TextColumn
    labels: Category
    cameras: Category
    domains: Category
    groups: Category
    boxes: NDArray[np.float32] | None
    parts: Category
    columns: Category
    skipped: Skipped
    root: Location | None = None
    group_column: str = ""
    grouping: Grouping = "absent"
    empty_frames: "Catalog | None" = None

    @staticmethod
    def of_files(root: Location, records: Iterable[Record]) -> "Catalog":
        """Images in the files that the records name, from `root`."""
        return Catalog.of_records(records, partial(FileSource, root), root)

    @staticmethod
    def of_source(
        source: ImageSource, records: Iterable[Record], root: Location | None = None
    ) -> "Catalog":
        """One record for each image of a source, in its order."""
        return Catalog.of_records(records, lambda paths: source, root)

    @staticmethod
    def of_records(
        records: Iterable[Record],
        source_of: Callable[[TextColumn], ImageSource],
        root: Location | None = None,
    ) -> "Catalog":
        """For a source that shares the catalog's paths, as millions of them are large."""
        paths = TextColumnBuilder()
        labels, cameras, domains, groups, parts, others = (CategoryBuilder() for _ in range(6))
        boxes = BoxesBuilder()
        for row, (path, label, camera, domain, group, box, split, cells) in enumerate(records):
            paths.append(path)
            labels.append(label)
            cameras.append(camera)
            domains.append(domain)
            if group:
                groups.put(row, group)
            if box:
                boxes.put(row, box)
            if split:
                parts.put(row, split)
            if cells:
                others.put(row, cells)
        column = paths.build()
        return replace(
            Catalog.of_paths(source_of(column), column, root),
            labels=labels.build(),
            cameras=cameras.build(),
            domains=domains.build(),
            groups=groups.build_padded(len(column)),
            boxes=boxes.build(len(column)),
            parts=parts.build_padded(len(column)),
            columns=others.build_padded(len(column)),
        )

    @staticmethod
    def of_paths(source: ImageSource, paths: TextColumn, root: Location | None) -> "Catalog":
        """The images of a source, of which only the names are known."""
        blank = Category.blank(len(paths))
        return Catalog(
            source=source,
            positions=np.arange(len(paths), dtype=np.uint32),
            paths=paths,
            labels=blank,
            cameras=blank,
            domains=blank,
            groups=blank,
            boxes=None,
            parts=blank,
            columns=blank,
            skipped=Skipped(len(paths)),
            root=root,
        )

    @staticmethod
    def concatenate(catalogs: Sequence["Catalog"]) -> "Catalog":
        """Pieces of one data set, in which equal text is the same label, camera or group."""
        if len(catalogs) == 1:
            return catalogs[0]
        source = JoinedSource([catalog.source for catalog in catalogs])
        positions = [c.positions + start for c, start in zip(catalogs, source.starts, strict=False)]
        grouped = next((c for c in catalogs if c.group_column), catalogs[0])
        empty = [each.empty_frames for each in catalogs if each.empty_frames is not None]
        return replace(
            grouped,
            source=source,
            positions=np.concatenate(positions),
            paths=TextColumn.concatenate([catalog.paths for catalog in catalogs]),
            labels=Category.concatenate([catalog.labels for catalog in catalogs]),
            cameras=Category.concatenate([catalog.cameras for catalog in catalogs]),
            domains=Category.concatenate([catalog.domains for catalog in catalogs]),
            groups=Category.concatenate([catalog.groups for catalog in catalogs]),
            boxes=_joined_boxes(catalogs),
            parts=Category.concatenate([catalog.parts for catalog in catalogs]),
            columns=Category.concatenate([catalog.columns for catalog in catalogs]),
            skipped=Skipped(sum(map(len, catalogs))),
            empty_frames=Catalog.concatenate(empty) if empty else None,
        )

    @staticmethod
    def combine(catalogs: Sequence["Catalog"]) -> "Catalog":
        """Several data sets as the domains "1", "2" …, with their labels and cameras kept apart.

        Groups keep their names, so that a day stays a day.
        """
        if len(catalogs) == 1:
            return catalogs[0]
        numbers = np.arange(len(catalogs), dtype=np.int32)
        domains = np.repeat(numbers, [len(catalog) for catalog in catalogs])
        return replace(
            Catalog.concatenate(catalogs),
            labels=Category.concatenate_apart([catalog.labels for catalog in catalogs]),
            cameras=Category.concatenate_apart([catalog.cameras for catalog in catalogs]),
            domains=Category(domains, (numbers + 1).astype(TEXT)),
            root=None,
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Record:
        columns = (self.paths, self.labels, self.cameras, self.domains, self.groups)
        path, label, camera, domain, group = (column[index] for column in columns)
        box = box_text(box_at(self.boxes, index))
        split = self.parts[index]
        return Record(path, label, camera, domain, group, box, split, self.columns[index])

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    @property
    def num_classes(self) -> int:
        return len(self.labels.names)

    @property
    def num_boxes(self) -> int:
        return 0 if self.boxes is None else int(np.isfinite(self.boxes[:, 0]).sum())

    def image(self, index: int) -> StoredImage:
        position = int(self.positions[index])
        return StoredImage(self.source, position, self.paths[index], box_at(self.boxes, index))

    def take(self, indices: Indices) -> "Catalog":
        """These records, with classes, cameras, domains and groups numbered from 0 again."""
        return replace(
            self,
            positions=self.positions[indices],
            paths=self.paths.take(indices),
            labels=self.labels.take(indices),
            cameras=self.cameras.take(indices),
            domains=self.domains.take(indices),
            groups=self.groups.take(indices),
            boxes=None if self.boxes is None else self.boxes[indices],
            parts=self.parts.take(indices),
            columns=self.columns.take(indices),
        )

    def labelled(self) -> "Catalog":
        """The records that have a label."""
        has_label = self.labels.codes != MISSING
        return self if has_label.all() else self.take(np.flatnonzero(has_label))

    def skip(self, index: int, reason: str) -> None:
        """Note that an image cannot be read."""
        self.skipped.add(int(self.positions[index]), self.paths[index], reason)

    def readable_rows(self, *, alone: bool = False) -> NDArray[np.int64]:
        """The records that no rank has had to skip. Collective unless `alone`."""
        self.skipped.agree(alone=alone)
        return np.flatnonzero(~np.isin(self.positions, list(self.skipped.agreed)))

    def spread(self, count: int) -> list[int]:
        """Up to `count` indices, evenly spaced."""
        return [int(i) for i in np.linspace(0, len(self) - 1, min(count, len(self))).round()]


def _joined_boxes(catalogs: Sequence[Catalog]) -> NDArray[np.float32] | None:
    if all(catalog.boxes is None for catalog in catalogs):
        return None
    return np.concatenate(
        [np.full((len(c), 4), np.nan, np.float32) if c.boxes is None else c.boxes for c in catalogs]
    )
