"""A gallery as DATA: its enrolled images with their labels, uploads included."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import Category
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.sources import Content
from nearkin.data.readers import Data, SelfReading
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.storage.locations import locate
from nearkin.errors import InputError, did_you_mean, require
from nearkin.galleries.backend import Entry, View
from nearkin.galleries.notes import review_times
from nearkin.galleries.originals import Originals, fetching_from
from nearkin.galleries.places import Place, gallery_at
from nearkin.wording import counted

_FIELDS = ("label", "camera", "domain", "group")  # that --columns can choose


@dataclass(frozen=True)
class Roll:
    """The enrolled images that have a picture, at one moment.

    Attributes:
        vectors: how many others there were.
        reviewed_until: when the last of them was reviewed, or 0.
    """

    ids: list[int]
    entries: list[Entry]
    vectors: int
    reviewed_until: float

    @staticmethod
    def of(view: View) -> "Roll":
        ids = view.ids()
        entries = view.entries(ids)
        has_picture = np.array([bool(entry.root) for entry in entries], bool)
        has_picture[~has_picture] = view.has("upload", ids[~has_picture])
        return Roll(
            ids[has_picture].tolist(),
            [entry for entry, has in zip(entries, has_picture, strict=True) if has],
            int((~has_picture).sum()),
            max(review_times(view).values(), default=0.0),
        )


@dataclass(frozen=True)
class EnrolledImages(SelfReading):
    """Without a `roll`, it gives the images that are enrolled when it is read."""

    place: Place
    roll: Roll | None = None

    def __fspath__(self) -> str:
        return str(self.place)

    def present_roll(self) -> Roll:
        return self.place.open().read(Roll.of)

    def read(self, options: ReadOptions, remarks: Remarks) -> Catalog:
        roll = self.roll or self.present_roll()
        require(
            roll.ids,
            f"{self.place} has no pictures: only vectors are enrolled in it."
            if roll.vectors
            else f"{self.place} has no images yet.",
        )
        if roll.vectors:
            remarks.warnings.append(
                f"Left out {counted(roll.vectors, 'image')} of {self.place}, enrolled as vectors."
            )
        pictures = _Pictures(self.place, roll)
        columns = _columns(roll.entries, options, remarks)
        records = (
            record._replace(**{field: _cell(entry, name) for field, name in columns.items()})
            for record, entry in zip(pictures.records(), roll.entries, strict=True)
        )
        roots = {entry.root for entry in roll.entries}
        root = locate(roots.pop()) if len(roots) == 1 and "" not in roots else None
        catalog = Catalog.of_source(pictures, records, root)
        if catalog.boxes is not None:
            remarks.columns["box"] = "box"
        if options.keeps_other_columns:
            return catalog
        return replace(catalog, columns=Category.blank(len(catalog)))


def as_data(data: Data) -> Data:
    """DATA as the readers take it. They lie below galleries, and so cannot open one."""
    place = None if isinstance(data, EnrolledImages) else gallery_at(data)
    return data if place is None else EnrolledImages(place)


class _Pictures:
    """A thumbnail stands in for a file that has gone. It is cropped to the box already."""

    def __init__(self, place: Place, roll: Roll) -> None:
        backend, ids = place.open(), np.array(roll.ids)
        self._roll = roll
        self._originals = Originals(ids, roll.entries, fetching_from(backend))
        self._is_enrolled = backend.read(lambda view: view.are_enrolled(ids))

    def __len__(self) -> int:
        return len(self._roll.ids)

    def records(self) -> Iterator[Record]:
        """Each has a name of its own, and none is in a part of the data."""
        entries = self._roll.entries
        names = Counter(path for path, _ in {(e.record.path, e.root or e.digest) for e in entries})
        for index, (record, root, _) in enumerate(entries):
            path = record.path
            if names[path] > 1 or not path:
                path = f"{root}/{path}" if root else f"{path} (id {self._roll.ids[index]})".strip()
            box = "" if index in self._cropped else record.box
            yield record._replace(path=path, box=box, split="")

    def open(self, index: int) -> Content:
        if not self._is_enrolled[index]:
            raise OSError("it has been removed from the gallery")
        is_boxed = self._roll.entries[index].record.box and index not in self._cropped
        read = self._originals.exact if is_boxed else self._originals.best_with_warning
        try:
            return read(index).open()
        except Unreadable as error:
            raise OSError(error.reason) from error

    def size(self, index: int) -> int:
        return 0

    @cached_property
    def _cropped(self) -> set[int]:
        boxed = (index for index, e in enumerate(self._roll.entries) if e.root and e.record.box)
        return {index for index in boxed if not self._originals.has_file(index)}


def _columns(entries: list[Entry], options: ReadOptions, remarks: Remarks) -> dict[str, str]:
    """The fields that come from another column than their own. An empty name turns one off."""
    chosen = {}
    for field in _FIELDS:
        name = "" if options.turns_off(field) else options.named_columns.get(field, field)
        is_used = bool(name) and any(_cell(entry, name) for entry in entries)
        if name != field:
            chosen[field] = name
        if is_used:
            remarks.columns[field] = name
        elif name and name != field:
            known = {*_FIELDS, *(column for entry in entries for column in entry.other_cells)}
            raise InputError(f"No enrolled image has a column {name}.{did_you_mean(name, known)}")
    if any(options.named_columns.get(field) and not options.turns_off(field) for field in _FIELDS):
        remarks.applied.add("columns")
    return chosen


def _cell(entry: Entry, column: str) -> str:
    if column in _FIELDS:
        return str(getattr(entry.record, column))
    return entry.other_cells.get(column, "")
