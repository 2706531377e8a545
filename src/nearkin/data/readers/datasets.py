"""DATA that a Python program passes: a torch data set, a Hugging Face data set, or images."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.in_memory import ListSource, check_image, content_of, is_image, name_of
from nearkin.data.images.sources import Content
from nearkin.data.readers.options import Part, ReadOptions
from nearkin.data.readers.tables.headers import Header, as_text
from nearkin.errors import InputError, require
from nearkin.progress import progress

_TRIED_TWICE = 16  # items; a random flip changes at least one of them, but for 1 time in 65,536


def read_images(data: Any, part: Part, options: ReadOptions) -> Catalog | None:
    """One image, a list of images or a batch of them in one array. They have no labels."""
    if is_image(data):
        data = [data]
    is_list = isinstance(data, list | tuple) and len(data) > 0 and is_image(data[0])
    if not (is_list or getattr(data, "ndim", 0) == 4):
        return None
    records = (Record(name_of(image, str(index))) for index, image in enumerate(data))
    return Catalog.of_source(ListSource(data, "images"), records)


def read_dataset(data: Any, part: Part, options: ReadOptions) -> Catalog | None:
    """A map-style data set whose items are images, (image, label) pairs, or dictionaries."""
    is_map_style = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not is_map_style or isinstance(data, Mapping):
        return None
    require(len(data), f"The {type(data).__name__} is empty.")
    if _is_plain_image_folder(data):  # reading its files is quicker, and keeps their EXIF data
        return Catalog.of_files(Path(data.root), _listed_records(data))
    items = _Items(data, options)
    items.check()
    return Catalog.of_source(
        items, _listed_records(data) if _lists_files(data) else items.records()
    )


def read_hugging_face(data: Any, part: Part, options: ReadOptions) -> Catalog | None:
    """A `datasets.Dataset`. Its images stay encoded until they are needed."""
    datasets = sys.modules.get("datasets")  # whoever passes one has imported it
    if datasets is None or not hasattr(datasets, "DatasetDict"):
        return None
    if isinstance(data, datasets.DatasetDict):
        raise InputError(f"Give one split of the DatasetDict: {', '.join(map(str, data))}.")
    if not isinstance(data, datasets.Dataset):
        return None
    require(len(data), "The Dataset is empty.")
    data = data.with_format(None)
    pictured = [name for name, kind in data.features.items() if isinstance(kind, datasets.Image)]
    image, *others = _find_columns(data.column_names, pictured, options)
    if image in pictured:
        data = data.cast_column(image, datasets.Image(decode=False))

    def texts(column: str | None) -> Sequence[str]:
        if column is None:
            return [""] * len(data)
        values = data.with_format("arrow")[:][column].to_pylist()
        names = getattr(data.features[column], "names", None)  # of a ClassLabel
        return [_label_text(value, names) for value in values]

    rows = zip(map(str, range(len(data))), *map(texts, others), strict=True)
    source = _Cells(data.select_columns([image]), str(image))
    return Catalog.of_source(source, map(Record._make, rows))


class _Cells:
    """The image column of a Hugging Face data set."""

    def __init__(self, dataset: Any, column: str) -> None:
        self._dataset = dataset
        self._column = column

    def __len__(self) -> int:
        return len(self._dataset)

    def open(self, index: int) -> Content:
        cell = self._dataset[index][self._column]
        if isinstance(cell, Mapping):
            cell = cell["bytes"] or cell["path"]
        return content_of(np.asarray(cell) if isinstance(cell, list) else cell)

    def size(self, index: int) -> int:
        return 0


class _Items:
    """The items of a torch data set, read one at a time: it need not be safe in threads."""

    def __init__(self, dataset: Any, options: ReadOptions) -> None:
        self._dataset = dataset
        self._name = type(dataset).__name__
        self._reading = threading.Lock()
        first = dataset[0]
        self._keys: list[Any] | None = None
        if isinstance(first, Mapping):
            pictured = [key for key, value in first.items() if is_image(value)]
            decoded = [key for key in pictured if not isinstance(first[key], str)]
            self._keys = _find_columns(list(first), decoded, options)

    def __len__(self) -> int:
        return len(self._dataset)

    def open(self, index: int) -> Content:
        with self._reading:
            content = content_of(self._fields(index)[0], f"Item {index} of the {self._name}")
            if isinstance(content, Image.Image):
                content.load()
        return content

    def size(self, index: int) -> int:
        return 0

    def check(self) -> None:
        """Refuse items that are no images, or that are other images each time."""
        for index in np.linspace(0, len(self) - 1, _TRIED_TWICE).astype(int).tolist():
            try:
                first, second = self._fields(index)[0], self._fields(index)[0]
            except OSError:  # a bad file is skipped and listed later
                continue
            check_image(f"The image of item {index} of the {self._name}", first)
            if isinstance(first, Image.Image) or hasattr(first, "ndim"):
                name = f"Item {index} of the {self._name}"
                require(
                    content_of(first, name) == content_of(second, name),
                    f"The {self._name} gives another image each time that an item is read. Leave "
                    "out its random transforms: nearkin augments images itself, repeatably.",
                )

    def records(self) -> Iterator[Record]:
        names = _class_names(self._dataset)
        with progress("Reading labels", len(self)) as advance:
            for index in range(len(self)):
                image, *others = self._fields(index)
                texts = [_label_text(value, None) for value in others]
                if others:
                    texts[0] = _label_text(others[0], names)
                yield Record(name_of(image, str(index)), *texts)
                advance()

    def _fields(self, index: int) -> list[Any]:
        """The image, and then any label, camera and domain."""
        item = self._dataset[index]
        if self._keys is not None:
            return [None if key is None else item[key] for key in self._keys]
        return list(item[:2]) if isinstance(item, tuple | list) else [item]


def _find_columns(names: list[str], pictured: list[str], options: ReadOptions) -> list[str | None]:
    """The column of each field of a record. A lone column of images may have any name."""
    columns = options.columns
    if len(pictured) == 1 and not any(entry.startswith("path=") for entry in columns):
        columns = (*columns, f"path={pictured[0]}")
    header = Header(Path("The data set"), columns)
    header.adopt(names)
    return [None if place is None else names[place] for place in header.places]


def _lists_files(dataset: Any) -> bool:
    """torchvision's folder data sets know their names and labels without reading an image."""
    torchvision = sys.modules.get("torchvision.datasets")
    if torchvision is None or not isinstance(dataset, torchvision.DatasetFolder):
        return False
    reads_as_usual = type(dataset).__getitem__ is torchvision.DatasetFolder.__getitem__
    return reads_as_usual and dataset.target_transform is None


def _is_plain_image_folder(dataset: Any) -> bool:
    if not _lists_files(dataset) or dataset.transform is not None:
        return False
    return dataset.loader is sys.modules["torchvision.datasets"].folder.default_loader


def _listed_records(dataset: Any) -> Iterator[Record]:
    for path, label in dataset.samples:
        relative = Path(os.path.relpath(path, dataset.root))
        yield Record(relative.as_posix(), str(dataset.classes[label]))


def _class_names(dataset: Any) -> Sequence[str] | None:
    """torchvision's convention, also through a `Subset`."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return _class_names(dataset.dataset)
    if getattr(dataset, "target_transform", None) is not None:
        return None
    return getattr(dataset, "classes", None)


def _label_text(value: Any, names: Sequence[str] | None) -> str:
    """Both libraries mark a missing label with −1."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    require(
        not isinstance(value, list | tuple | dict),
        f"A label must be one number or one name; got {type(value).__name__}.",
    )
    if value == -1:
        return ""
    if names is not None and isinstance(value, int) and 0 <= value < len(names):
        return str(names[value])
    return as_text(value)
