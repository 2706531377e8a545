"""Finding images again from the names that an `embed` folder lists."""

import csv
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.images.sources import Content, ImageSource
from nearkin.data.readers.finding import find_images
from nearkin.data.readers.named_files import NamedFiles
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables import some_written_records, written_records
from nearkin.data.storage.locations import locate
from nearkin.data.storage.retries import StorageError
from nearkin.data.storage.urls import is_url
from nearkin.errors import InputError


def root_text(catalog: Catalog) -> str | None:
    """Where a catalog's paths start, as a manifest stores it."""
    return None if catalog.root is None else str(catalog.root.resolve())


def read_items(path: Path, root: str | None) -> Catalog:
    """The catalog that `write_items` wrote, given its `root_text`."""
    try:
        catalog = Catalog.of_files(path.parent, written_records(path))
    except InputError:
        raise
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    return with_stored_source(catalog, root)


def read_some_items(path: Path, root: str | None, rows: Indices, total: int) -> Catalog | None:
    """A few rows of that catalog, quickly. None if anything is amiss, which `read_items` names."""
    with suppress(OSError, ValueError, csv.Error):
        if (records := some_written_records(path, rows, total)) is not None:
            return with_stored_source(Catalog.of_files(path.parent, records), root)
    return None


def with_stored_source(catalog: Catalog, root: str | None) -> Catalog:
    """Records that were stored with their `root_text`, ready to open their images again."""
    # Whether the user named the groups is for a manifest to say.
    has_groups = len(catalog.groups.names) > 0
    return replace(
        catalog,
        source=_StoredSource(root, catalog),
        root=None if root is None or is_url(root) else Path(root),
        group_column="group" if has_groups else "",
        grouping="found" if has_groups else "absent",
    )


class _StoredSource:
    """Only pages need these images, so nothing is looked for until one is opened."""

    def __init__(self, root: str | None, catalog: Catalog) -> None:
        self._root = root
        self._catalog = catalog

    def __len__(self) -> int:
        return len(self._catalog)

    def open(self, index: int) -> Content:
        if self._files is None:
            raise FileNotFoundError(
                "it came from a data set in memory, or one that is out of reach"
            )
        return self._files.open(index)

    def size(self, index: int) -> int:
        return 0

    @cached_property
    def _files(self) -> ImageSource | None:
        if self._root is None:
            return None
        try:
            root = locate(self._root)
            found = find_images(root, self._catalog.paths, self._catalog.parts, None, Remarks())
        except (InputError, StorageError):
            return None
        return NamedFiles(*found)
