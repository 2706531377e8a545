"""DATA that a Python program passes: a torch data set, a Hugging Face data set, or images."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.data_sets import CellSource, ItemSource
from nearkin.data.images.in_memory import ListSource, is_image, name_of
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import part_in_cell
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.cells import as_text, class_name
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header, Rows
from nearkin.data.readers.tables.records import records_in
from nearkin.data.storage.retries import is_passing
from nearkin.errors import require
from nearkin.progress import progress


def read_images(data: Any, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    """One image, a list of images or a batch of them in one array. They have no labels."""
    if is_image(data):
        data = [data]
    is_list = isinstance(data, list | tuple) and len(data) > 0 and is_image(data[0])
    if not (is_list or getattr(data, "ndim", 0) == 4):
        return None
    records = (Record(name_of(image, str(index))) for index, image in enumerate(data))
    return Catalog.of_source(ListSource(data, "images"), records)


def read_dataset(data: Any, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    """A map-style data set whose items are images, (image, label) pairs, or dictionaries."""
    is_map_style = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not is_map_style or isinstance(data, Mapping):
        return None
    name = type(data).__name__
    require(len(data), f"The {name} is empty.")
    if _is_plain_image_folder(data):  # reading its files is quicker, and keeps their EXIF data
        return Catalog.of_files(Path(data.root), _listed_records(data))
    first = data[0]
    if isinstance(first, Mapping):
        decoded = [
            k for k, value in first.items() if is_image(value) and not isinstance(value, str)
        ]
        header = _header(name, list(first), decoded, options, remarks)
        source = ItemSource(data, header.cells[header.places["path"]])
        records = records_in(header, _item_rows(data, header))
    else:
        source = ItemSource(data)
        records = _listed_records(data) if _lists_files(data) else _pair_records(data)
    source.check()
    return Catalog.of_source(source, records)


def read_hugging_face(data: Any, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    """A `datasets.Dataset`, or a `DatasetDict` of parts. Images stay encoded until needed."""
    datasets = sys.modules.get("datasets")  # whoever passes one has imported it
    if datasets is None or not hasattr(datasets, "DatasetDict"):
        return None
    if isinstance(data, datasets.Dataset):
        return _read_split(data, "", options, remarks)
    if not isinstance(data, datasets.DatasetDict):
        return None
    require(len(data), "The DatasetDict is empty.")
    return Catalog.concatenate([_read_split(data[n], str(n), options, remarks) for n in data])


def _read_split(data: Any, split: str, options: ReadOptions, remarks: Remarks) -> Catalog:
    image_kind = sys.modules["datasets"].Image
    require(len(data), f"The split {split} is empty." if split else "The Dataset is empty.")
    data = data.with_format(None)
    pictured = [name for name, kind in data.features.items() if isinstance(kind, image_kind)]
    header = _header("Dataset", data.column_names, pictured, options, remarks)
    image = header.cells[header.places["path"]]
    if image in pictured:
        data = data.cast_column(image, image_kind(decode=False))
    columns = [[""] * len(data)] * len(header.cells)
    for place in header.used():
        name = header.cells[place]
        if name == image:
            columns[place] = [f"{split}/{row}".lstrip("/") for row in range(len(data))]
            continue
        values = data.with_format("arrow")[name]
        class_names = getattr(data.features[name], "names", None)  # of a ClassLabel
        columns[place] = [_cell(header, place, v, class_names) for v in values[:].to_pylist()]
    records = records_in(header, enumerate(map(list, zip(*columns, strict=True))))
    in_part = (record._replace(split=record.split or part_in_cell(split)) for record in records)
    return Catalog.of_source(CellSource(data.select_columns([image]), image), in_part)


def _header(
    kind: str, names: list[str], pictured: list[str], options: ReadOptions, remarks: Remarks
) -> Header:
    """A lone column of images may have any name."""
    require(
        all(isinstance(name, str) for name in names),
        f"The keys of the {kind}'s items must be text, such as image and label.",
    )
    if len(pictured) == 1 and "path" not in options.named_columns:
        options = replace(options, columns=(*options.columns, f"path={pictured[0]}"))
    header = Header(f"The {kind}", replace(options, keeps_other_columns=False), remarks)
    header.adopt(names)
    return header


def _cell(header: Header, place: int, value: Any, class_names: Sequence[str] | None) -> str:
    if any(header.places.get(field) == place for field in CORE_FIELDS):
        return _label_text(value, class_names)
    value = value.tolist() if hasattr(value, "tolist") else value
    return class_name(value, class_names) if class_names else as_text(value)


def _items(dataset: Any) -> Iterator[tuple[int, Any]]:
    """An item that cannot be read is None. Its image is skipped and listed later."""
    with progress("Reading labels", len(dataset)) as advance:
        for index in range(len(dataset)):
            try:
                item = dataset[index]
            except OSError as error:
                if is_passing(error):
                    raise
                item = None
            yield index, item
            advance()


def _item_rows(dataset: Any, header: Header) -> Rows:
    names = {header.places.get("label"): _class_names(dataset)}
    image = header.places["path"]
    for index, item in _items(dataset):
        row = [""] * len(header.cells)
        for place in header.used():
            value = (item or {}).get(header.cells[place])
            if place == image:
                row[place] = name_of(value, str(index))
            else:
                row[place] = _cell(header, place, value, names.get(place))
        yield index, row


def _pair_records(dataset: Any) -> Iterator[Record]:
    names = _class_names(dataset)
    for index, item in _items(dataset):
        image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
        yield Record(name_of(image, str(index)), _label_text(label, names))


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
    if hasattr(value, "tolist"):
        value = value.tolist()
    require(
        not isinstance(value, list | tuple | dict),
        f"A label must be one number or one name; got {type(value).__name__}.",
    )
    return class_name(value, names)
