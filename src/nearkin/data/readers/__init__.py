"""From a DATA argument to a catalog. To add a form of DATA, add its reader to `READERS`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nearkin.data.catalog import Catalog
from nearkin.data.readers.datasets import read_dataset, read_hugging_face, read_images
from nearkin.data.readers.folders import is_market_folder
from nearkin.data.readers.options import DEFAULTS, Part, ReadOptions
from nearkin.data.readers.paths import read_path
from nearkin.data.readers.shards import is_shard, read_shards
from nearkin.errors import InputError

# A path, a map-style torch data set, a Hugging Face data set, or images.
Data = Any

# A reader returns None for a form of DATA that is not its own.
Reader = Callable[[Data, Part, ReadOptions], Catalog | None]
READERS: list[Reader] = [read_path, read_hugging_face, read_images, read_dataset]


def read_catalog(
    data: Data, part: Part = "all", options: ReadOptions = DEFAULTS, argument: str = "data"
) -> Catalog:
    """The images of DATA. `part` matters when it is split into parts, such as train/ and test/."""
    for reader in READERS:
        catalog = reader(data, part, options)
        if catalog is not None:
            return catalog
    raise InputError(
        f"{argument} must be a path, a map-style torch data set, a Hugging Face data set or "
        f"images; got {type(data).__name__}."
    )


def read_together(sets: Sequence[Data], part: Part, options: ReadOptions = DEFAULTS) -> Catalog:
    """Several data sets as domains. Shards that a shell has listed one by one are one data set."""
    if all(is_path(data) and is_shard(Path(data)) for data in sets):
        return read_shards(list(map(Path, sets)))
    return Catalog.combine([read_catalog(data, part, options) for data in sets])


def read_evaluation(
    data: Data, gallery: Data | None, options: ReadOptions = DEFAULTS
) -> tuple[Catalog, Catalog | None]:
    """The queries and what they search. With no gallery, each query searches the others."""
    if is_path(data) and is_market_folder(Path(data)):
        gallery = data if gallery is None else gallery
    elif is_same_data(data, gallery):
        gallery = None  # or every query would find itself
    queries = read_catalog(data, "query", options)
    if gallery is None:
        return queries, None
    return queries, read_catalog(gallery, "gallery", options, "gallery")


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def is_same_data(first: Data, second: Data) -> bool:
    if is_path(first) and is_path(second):
        return Path(first).resolve() == Path(second).resolve()
    return first is second


def as_data_sets(data: Data) -> list[Data]:
    """A list of paths or data sets is several DATA. Anything else is one."""
    if isinstance(data, list | tuple) and all(is_path(x) or _is_data_set(x) for x in data):
        return list(data)
    return [data]


def name_of_data(data: Data) -> str:
    """What messages and reports call it."""
    return os.fspath(data) if is_path(data) else type(data).__name__


def _is_data_set(value: object) -> bool:
    is_item = isinstance(value, tuple | dict | bytes) or hasattr(value, "ndim")
    return hasattr(value, "__getitem__") and not is_item
