"""The list of images in a data set, with their labels, cameras and domains."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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
    """Records held in arrays. A record's path starts at `roots[sources[index]]`."""

    roots: tuple[Path, ...]
    sources: NDArray[np.uint16]
    paths: TextColumn
    labels: Category
    cameras: Category
    domains: Category
    skipped: Skipped  # shared with every catalog that is taken from this one

    @staticmethod
    def from_records(root: Path, records: Iterable[Record]) -> "Catalog":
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
        sources = np.zeros(len(column), np.uint16)
        return Catalog(
            (root,),
            sources,
            column,
            labels.build(),
            cameras.build(),
            domains.build(),
            Skipped(len(column)),
        )

    @staticmethod
    def combine(catalogs: Sequence["Catalog"]) -> "Catalog":
        """Several data sets as the domains "1", "2" …, with their labels and cameras kept apart."""
        if len(catalogs) == 1:
            return catalogs[0]
        numbers = np.arange(len(catalogs), dtype=np.int32)
        sources = np.repeat(numbers, [len(catalog) for catalog in catalogs])
        return Catalog(
            tuple(catalog.roots[0] for catalog in catalogs),
            sources.astype(np.uint16),
            TextColumn.concatenate([catalog.paths for catalog in catalogs]),
            Category.concatenate_apart([catalog.labels for catalog in catalogs]),
            Category.concatenate_apart([catalog.cameras for catalog in catalogs]),
            Category(sources, (numbers + 1).astype(TEXT)),
            Skipped(len(sources)),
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

    def file(self, index: int) -> Path:
        """Where the image is."""
        return self.roots[int(self.sources[index])] / self.paths[index]

    def take(self, indices: Indices) -> "Catalog":
        """These records, with classes, cameras and domains numbered from 0 again."""
        labels, cameras, domains = (
            column.take(indices) for column in (self.labels, self.cameras, self.domains)
        )
        return Catalog(
            self.roots,
            self.sources[indices],
            self.paths.take(indices),
            labels,
            cameras,
            domains,
            self.skipped,
        )

    def labelled(self) -> "Catalog":
        """The records that have a label."""
        has_label = self.labels.codes != MISSING
        return self if has_label.all() else self.take(np.flatnonzero(has_label))

    def skip(self, index: int, reason: str) -> None:
        """Note that an image cannot be read."""
        # Where its path lies in the shared buffer identifies a record in every selection.
        self.skipped.add(int(self.paths.starts[index]), self.paths[index], reason)

    def readable_rows(self, *, alone: bool = False) -> NDArray[np.int64]:
        """The records that no rank has had to skip. Collective unless `alone`."""
        self.skipped.agree(alone=alone)
        return np.flatnonzero(~np.isin(self.paths.starts, list(self.skipped.agreed)))

    def spread(self, count: int) -> list[int]:
        """Up to `count` indices, evenly spaced."""
        return [int(i) for i in np.linspace(0, len(self) - 1, min(count, len(self))).round()]
