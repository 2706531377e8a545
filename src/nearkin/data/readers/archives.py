"""Tar and zip files: WebDataset shards, class folders in an archive, or one archive a class."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from typing import Any

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import CategoryBuilder
from nearkin.data.readers.archive_members import ArchiveSource
from nearkin.data.readers.archive_scans import Scan, scan_archives
from nearkin.data.readers.exports import find_exports, read_exports
from nearkin.data.readers.exports.tree import PackedTree
from nearkin.data.readers.file_parts import parts_of_files, with_outer_parts
from nearkin.data.readers.layouts import labelled_by_folders, only_parts
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.reid_names import with_named_cameras, with_named_identities
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import stem_of
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header
from nearkin.data.readers.tables.objects import keys_of, object_rows
from nearkin.data.readers.tables.records import records_in
from nearkin.data.storage.kept import kept
from nearkin.data.storage.large_files import LargeFiles
from nearkin.data.storage.locations import Location, file_size, file_version
from nearkin.errors import did_you_mean, require
from nearkin.progress import progress

_LARGE_BYTES = 100e6  # from here on, archives are indexed at once, and the index is kept
_MOST_EXPORTS = 50  # any more archives are shards or classes
_SHARD_WORDS = {"shard", "shards", "part", "chunk", "batch", "of", "dataset", "archive", "tar"}
_SHARD_NUMBER = re.compile(r"[-_.](\d{5,}|0\d\d+)$")


def read_archives(
    root: Location, names: Sequence[str], options: ReadOptions, remarks: Remarks
) -> Catalog:
    """An image is called by its archive's path from `root`, and then its own name."""
    archives = [root / name for name in names]
    versions = list(map(file_version, archives)) if _are_large(archives) else [None]
    if None in versions:
        return _index(root, names, options, remarks)
    facts = (root, root.resolve(), list(names), versions)
    version = hashlib.sha256(ascii((facts, options)).encode()).hexdigest()

    def index() -> tuple[Catalog, Remarks]:
        own = Remarks()
        return _index(root, names, options, own, version), own

    catalog, said = kept(version, index)
    remarks.include(said)
    return catalog


def _are_large(archives: Sequence[Location]) -> bool:
    try:
        return any(total >= _LARGE_BYTES for total in accumulate(map(file_size, archives)))
    except OSError:  # indexing will name the file
        return False


def _index(
    root: Location,
    names: Sequence[str],
    options: ReadOptions,
    remarks: Remarks,
    version: str | None = None,
) -> Catalog:
    """Only large archives get a `version`."""
    own = Remarks()
    reader = _Reader(root, names, options, own)
    reader.source.version = version
    catalog = Catalog.of_source(reader.source, reader.records(), root)
    require(
        len(catalog),
        f"{root / names[0]} holds no images. Give an archive of class folders, or shards of x.jpg "
        "with x.cls or x.json.",
    )
    in_folders = labelled_by_folders(catalog, reader.folders.build())
    if reader.may_be_export and len(names) <= _MOST_EXPORTS:
        tree = PackedTree(root, names, options)
        if (marked := read_exports(tree, find_exports(tree), in_folders, remarks)) is not None:
            return marked
    remarks.include(own)
    if reader.keys:
        return with_named_cameras(catalog, options, remarks)
    if reader.are_classes:
        remarks.notes.append("Each archive is read as one class.")
    in_folders = only_parts(with_outer_parts(in_folders, catalog.parts), remarks)
    return with_named_identities(in_folders, options, remarks)


class _Reader:
    """Attributes:
    keys: every key that a sample's sidecars had.
    folders: the folder that each image would be in if the archives were unpacked.
    """

    def __init__(
        self, root: Location, names: Sequence[str], options: ReadOptions, remarks: Remarks
    ) -> None:
        self._root = root
        self._parts = parts_of_files(names)
        self._options = options
        self._remarks = remarks
        self._extras: list[str] = []
        self._tables: list[str] = []
        self._files = LargeFiles()
        self.source = ArchiveSource(self._files)
        self.folders = CategoryBuilder()
        self.keys: set[str] = set()
        self.are_classes = _are_classes(self._parts)

    @property
    def may_be_export(self) -> bool:
        """LabelMe's files look like the sidecars of shards."""
        return bool(self._tables) or "shapes" in self.keys

    def records(self) -> Iterator[Record]:
        at_once = self.source.version is not None
        scans = scan_archives(self._root, list(self._parts), self._options, self._files, at_once)
        with closing(scans), progress("Indexing archives", len(self._parts)) as advance:
            for (name, part), scan in zip(self._parts.items(), scans, strict=True):
                for record in self._records_of(name, scan):
                    path = f"{name}/{record.path}"
                    yield record._replace(path=path, split=record.split or part)
                advance()
        self._remarks.ignore("sample's other image", self._extras)
        self._remarks.ignore("packed table", self._tables)
        if self.keys:
            self._check_named_columns()

    def _records_of(self, name: str, scan: Scan) -> Iterator[Record]:
        self.source.begin(self._root / name)
        self._extras += (f"{name}/{extra}" for extra in scan.extras)
        self._tables += (f"{name}/{table}" for table in scan.tables)
        images = list(scan.images)
        records = map(Record, images) if scan.fields is None else self._described(scan.fields, name)
        folders = self._folders_of(name, images)
        for image, folder, record in zip(images, folders, records, strict=True):
            self.source.add(scan.images[image])
            self.folders.append(folder)
            yield record._replace(path=image)

    def _folders_of(self, name: str, images: list[str]) -> list[str]:
        folders = [image[: image.rfind("/") + 1] for image in images]
        steps = posixpath.commonpath(set(folders)).split("/") if folders else []
        is_one_folder = len(set(folders)) == 1
        if self.are_classes and is_one_folder:
            return [f"{stem_of(name)}/"] * len(images)
        if is_one_folder or not steps or not steps[0] or read_part_name(steps[0]).part:
            return folders
        return [folder.partition("/")[2] for folder in folders]  # the folder that was packed

    def _described(self, fields: list[dict[str, Any]], name: str) -> Iterator[Record]:
        objects = list(enumerate(fields, start=1))
        keys = keys_of(objects)
        self.keys.update(keys)
        # One shard may lack a key that others have, and a path here is a kind of file.
        named = self._options.named_columns
        missing = [
            key for names in named.values() for key in names.split("+") if not _has(keys, key)
        ]
        columns = tuple(f"{field}={key}" for field, key in named.items() if field != "path")
        own = Remarks()
        header = Header(str(self._root / name), replace(self._options, columns=columns), own)
        header.adopt([*keys, *dict.fromkeys(missing)])
        yield from records_in(header, object_rows(header, objects))
        if "columns" not in self._remarks.applied:  # the other shards would say the same
            own.ignored = [text for text in own.ignored if text != "the column cls"]
            self._remarks.include(own)

    def _check_named_columns(self) -> None:
        for field, names in self._options.named_columns.items():
            if field != "path" and not self._options.turns_off(field):
                require(
                    all(_has(self.keys, key) for key in names.split("+")),
                    f"No sample in {self._root} has the key {names}."
                    f"{did_you_mean(names, self.keys)}",
                )


def _are_classes(parts: dict[str, str]) -> bool:
    """Whether several archives are named after things, and not numbered as shards are."""
    stems = [stem_of(name) for name in parts]
    words = {word for stem in stems for word in read_part_name(stem).rest.split()}
    are_numbered = words <= _SHARD_WORDS or all(map(_SHARD_NUMBER.search, stems))
    are_parts = all(read_part_name(stem).part for stem in stems)
    return len(stems) > 1 and not are_numbered and not are_parts


def _has(keys: Iterable[str], name: str) -> bool:
    return plain(name) in map(plain, keys)
