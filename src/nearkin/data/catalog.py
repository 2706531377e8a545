"""The list of images in a data set, with their labels, cameras and domains."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from nearkin.errors import InputError


class Record(NamedTuple):
    """One image. An empty string is a missing value."""

    path: str
    label: str = ""
    camera: str = ""
    domain: str = ""


@dataclass(frozen=True)
class Catalog:
    """Records held in arrays, and the source of their images.

    Attributes:
        positions: where each record's image is in the source.
        paths: what the user calls each image. Only a source knows how to open one.
        skipped: shared with every catalog that is taken from this one.
        root: the folder that the paths start at, if they are paths.
    """

    source: ImageSource
    positions: NDArray[np.uint32]
    paths: TextColumn
    labels: Category
    cameras: Category
    domains: Category
    skipped: Skipped
    root: Path | None = None

    @staticmethod
    def of_files(root: Path, records: Iterable[Record]) -> "Catalog":
        """Images in the files that the records name, from `root`."""
        return Catalog.of_records(records, partial(FileSource, root), root)

    @staticmethod
    def of_source(
        source: ImageSource, records: Iterable[Record], root: Path | None = None
    ) -> "Catalog":
        """One record for each image of a source, in its order."""
        return Catalog.of_records(records, lambda paths: source, root)

    @staticmethod
    def of_records(
        records: Iterable[Record],
        source_of: Callable[[TextColumn], ImageSource],
        root: Path | None = None,
    ) -> "Catalog":
        """For a source that shares the catalog's paths, as millions of them are large."""
        paths = TextColumnBuilder()
        labels, cameras, domains = CategoryBuilder(), CategoryBuilder(), CategoryBuilder()
        for path, label, camera, domain in records:
            try:
                paths.append(path)
            except UnicodeEncodeError as error:
                raise InputError(f"The name {path!a} in {root} is not UTF-8. Rename it.") from error
            labels.append(label)
            cameras.append(camera)
            domains.append(domain)
        column = paths.build()
        return Catalog(
            source=source_of(column),
            paths=column,
            labels=labels.build(),
            cameras=cameras.build(),
            domains=domains.build(),
            positions=np.arange(len(column), dtype=np.uint32),
            skipped=Skipped(len(column)),
            root=root,
        )

    @staticmethod
    def combine(catalogs: Sequence["Catalog"]) -> "Catalog":
        """Several data sets as the domains "1", "2" …, with their labels and cameras kept apart."""
        if len(catalogs) == 1:
            return catalogs[0]
        source = JoinedSource([catalog.source for catalog in catalogs])
        positions = [c.positions + start for c, start in zip(catalogs, source.starts, strict=False)]
        numbers = np.arange(len(catalogs), dtype=np.int32)
        domains = np.repeat(numbers, [len(catalog) for catalog in catalogs])
        return Catalog(
            source=source,
            positions=np.concatenate(positions),
            paths=TextColumn.concatenate([catalog.paths for catalog in catalogs]),
            labels=Category.concatenate_apart([catalog.labels for catalog in catalogs]),
            cameras=Category.concatenate_apart([catalog.cameras for catalog in catalogs]),
            domains=Category(domains, (numbers + 1).astype(TEXT)),
            skipped=Skipped(len(domains)),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Record:
        return Record(*(c[index] for c in (self.paths, self.labels, self.cameras, self.domains)))

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    @property
    def num_classes(self) -> int:
        return len(self.labels.names)

    def image(self, index: int) -> StoredImage:
        return StoredImage(self.source, int(self.positions[index]), self.paths[index])

    def take(self, indices: Indices) -> "Catalog":
        """These records, with classes, cameras and domains numbered from 0 again."""
        return replace(
            self,
            positions=self.positions[indices],
            paths=self.paths.take(indices),
            labels=self.labels.take(indices),
            cameras=self.cameras.take(indices),
            domains=self.domains.take(indices),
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
