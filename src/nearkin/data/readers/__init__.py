"""From a DATA argument to a catalog. To add a form of DATA, add its reader to `READERS`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nearkin.addresses import without_passwords
from nearkin.data.catalog import Catalog
from nearkin.data.readers.datasets import read_dataset, read_hugging_face, read_images
from nearkin.data.readers.listing import Evaluation, Listing
from nearkin.data.readers.options import DEFAULTS, Part, ReadOptions
from nearkin.data.readers.paths import Shards, is_shard, read_path
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.summary import announce
from nearkin.data.readers.tidying import tidied
from nearkin.data.storage.locations import locate
from nearkin.data.storage.urls import is_url
from nearkin.errors import InputError
from nearkin.wording import some_of

# A path or URL, a map-style torch data set, a Hugging Face data set, or images.
Data = Any

# A reader gives the images of all parts, or None for a form of DATA that is not its own.
Reader = Callable[[Data, ReadOptions, Remarks], Catalog | None]


class SelfReading(ABC):
    """DATA from a layer above this one, which is read by its own code."""

    @abstractmethod
    def read(self, options: ReadOptions, remarks: Remarks) -> Catalog: ...


def _read_itself(data: Data, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    return data.read(options, remarks) if isinstance(data, SelfReading) else None


READERS: list[Reader] = [_read_itself, read_path, read_hugging_face, read_images, read_dataset]


def read_listing(
    data: Data, options: ReadOptions = DEFAULTS, argument: str = "data", *, aloud: bool = True
) -> Listing:
    """All parts of DATA. Unless `aloud` is off, it says how they were read."""
    remarks = Remarks()
    for reader in READERS:
        catalog = reader(data, options, remarks)
        if catalog is not None:
            name = name_of_data(data)
            listing = Listing(name, tidied(catalog, name, options, remarks), remarks)
            if aloud:
                announce(listing)
            return listing
    raise InputError(
        f"{argument} must be a path, a map-style torch data set, a Hugging Face data set or "
        f"images; got {type(data).__name__}."
    )


def read_listings(
    sets: Sequence[Data], options: ReadOptions = DEFAULTS, *, aloud: bool = True
) -> list[Listing]:
    """One for each data set. Shards that a shell has listed one by one are one data set."""
    if len(sets) > 1 and all(is_path(data) and is_shard(locate(data), options) for data in sets):
        sets = [Shards(map(locate, sets))]
    return [read_listing(data, options, aloud=aloud) for data in sets]


def read_catalog(
    data: Data, part: Part = "all", options: ReadOptions = DEFAULTS, argument: str = "data"
) -> Catalog:
    """The images of DATA. `part` matters when it is split into parts, such as train/ and test/."""
    return read_listing(data, options, argument).select(part)


def read_together(sets: Sequence[Data], part: Part, options: ReadOptions = DEFAULTS) -> Catalog:
    """Several data sets as domains."""
    return Catalog.combine([listing.select(part) for listing in read_listings(sets, options)])


def read_evaluation(
    data: Data, gallery: Data | None, options: ReadOptions = DEFAULTS
) -> Evaluation:
    """The queries and what they search. With no gallery, each query searches the others."""
    listing = read_listing(data, options)
    if gallery is None or is_same_data(data, gallery):  # or every query would find itself
        return listing.evaluation()
    return listing.select("query"), read_catalog(gallery, "gallery", options, "gallery")


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def is_same_data(first: Data, second: Data) -> bool:
    if is_url(first) and is_url(second):
        return bool(first.rstrip("/") == second.rstrip("/"))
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
    if isinstance(data, Shards):
        return some_of(list(map(str, data)))
    return without_passwords(os.fspath(data)) if is_path(data) else type(data).__name__


def _is_data_set(value: object) -> bool:
    is_item = isinstance(value, tuple | dict | bytes) or hasattr(value, "ndim")
    return hasattr(value, "__getitem__") and not is_item
