"""A folder of images, of archives, of Parquet files, or of tables beside images."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import Category
from nearkin.data.readers.archives import read_archives
from nearkin.data.readers.beside import read_tables_beside
from nearkin.data.readers.exports import find_exports, read_exports
from nearkin.data.readers.exports.tree import Contents, Tree
from nearkin.data.readers.file_parts import parts_of_files
from nearkin.data.readers.frame_names import is_video
from nearkin.data.readers.layouts import labelled_by_folders, only_parts
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.parquet_images import image_column, read_parquet_images
from nearkin.data.readers.part_names import stage_of
from nearkin.data.readers.reid_names import with_named_cameras, with_named_identities
from nearkin.data.readers.remarks import NotUnderstood, Remarks
from nearkin.data.readers.suffixes import (
    ANNOTATION_SUFFIXES,
    ARCHIVE_SUFFIXES,
    COMPRESSED_SUFFIXES,
    IMAGE_SUFFIXES,
    PARQUET_SUFFIXES,
    TABLE_SUFFIXES,
    has_suffix,
    is_prose,
)
from nearkin.data.readers.videos import with_frames
from nearkin.data.readers.walking import PassedOver, is_image_file, walk
from nearkin.data.storage.locations import Location
from nearkin.errors import InputError

_MOST_PREVIEWS = 20


@dataclass
class _OtherFiles:
    archives: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    compressed: list[str] = field(default_factory=list)
    annotations: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)

    def add(self, path: str) -> None:
        if has_suffix(path, ANNOTATION_SUFFIXES):
            self.annotations.append(path)
        if has_suffix(path, ARCHIVE_SUFFIXES):
            self.archives.append(path)
        elif has_suffix(path, TABLE_SUFFIXES) and not is_prose(path):
            self.tables.append(path)
        elif has_suffix(path, COMPRESSED_SUFFIXES):
            self.compressed.append(path)
        elif is_video(path):
            self.videos.append(path)


def read_folder(root: Location, options: ReadOptions, remarks: Remarks) -> Catalog:
    """The images of all parts, in name order."""
    others = _OtherFiles()
    passed = PassedOver(enters_bins=options.earlier_rules)
    loose = _loose_images(root, others, passed, options.keeps_videos)
    remarks.ignore("repeating link", passed.repeats)
    remarks.ignore("drive's own folder", sorted(passed.bins))
    remarks.ignore("compressed file", others.compressed)
    if len(loose) or others.archives:
        remarks.ignore("video", others.videos)
    elif others.videos:
        videos = _loose_images(root, _OtherFiles(), passed, with_videos=True)
        loose = with_frames(videos, videos.paths, options, remarks)
    if (packed := _packed_images(root, others, loose, options, remarks)) is not None:
        return packed
    remarks.ignore("archive", others.archives)
    if (described := _described_images(root, others, loose, options, remarks)) is not None:
        return with_named_cameras(described, options, remarks)
    if not len(loose):
        found = f" It has {'; '.join(remarks.ignored)}." if remarks.ignored else ""
        raise InputError(
            f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}). Give a folder that does, or "
            f"a table.{found} {' '.join(remarks.warnings)}".rstrip()
        )
    in_parts = _training_part_first(only_parts(loose, remarks))
    return with_named_identities(in_parts, options, remarks, root)


def _described_images(
    root: Location, others: _OtherFiles, loose: Catalog, options: ReadOptions, remarks: Remarks
) -> Catalog | None:
    """By a table whose name says that it labels them, or else by a tool's export."""
    tree = Tree(root, options, lambda: Contents(loose.paths, others.annotations))
    exports = find_exports(tree)
    exported = {name for export in exports for name in export.files}
    tables = [name for name in others.tables if name not in exported]
    if exports:  # the other lists and JSON files are most likely the same tool's
        tables = [name for name in tables if not has_suffix(name, (".txt", ".json"))]
    beside = Remarks()
    with suppress(*([NotUnderstood] if exports else [])):
        if (listed := read_tables_beside(root, tables, loose, options, beside)) is not None:
            remarks.include(beside)
            remarks.ignore("exported file", sorted(exported))
            return listed
    if (marked := read_exports(tree, exports, loose, remarks)) is None:
        remarks.include(beside)
    return marked


def _loose_images(
    root: Location, others: _OtherFiles, passed: PassedOver, with_videos: bool
) -> Catalog:
    def records() -> Iterator[Record]:
        for folder, names in walk(root, passed):
            for name in names:
                if is_image_file(root, folder, name) or (with_videos and is_video(name)):
                    yield Record(folder + name, folder)
                else:
                    others.add(folder + name)

    catalog = Catalog.of_files(root, records())
    unlabelled = replace(catalog, labels=Category.blank(len(catalog)))
    return labelled_by_folders(unlabelled, catalog.labels)


def _packed_images(
    root: Location, others: _OtherFiles, loose: Catalog, options: ReadOptions, remarks: Remarks
) -> Catalog | None:
    """Beside many images an archive is their copy. Beside a few, those are previews of it."""
    if len(loose) > _MOST_PREVIEWS or loose.num_classes > 1:
        return None
    own = Remarks()
    try:
        packed = _read_packed(root, others, options, own)
    except InputError:
        if not len(loose):
            raise
        return None
    if packed is None or len(packed) <= len(loose):
        return None
    remarks.include(own)
    remarks.ignore("loose image", list(loose.paths))
    return packed


def _read_packed(
    root: Location, others: _OtherFiles, options: ReadOptions, remarks: Remarks
) -> Catalog | None:
    parquet = [table for table in others.tables if has_suffix(table, PARQUET_SUFFIXES)]
    columns = {name: image_column(root / name, options) for name in parquet}
    if shards := {name: column for name, column in columns.items() if column is not None}:
        remarks.ignore("archive", others.archives)
        remarks.ignore("table", [table for table in others.tables if table not in shards])
        return read_parquet_images(root, _without_strays(shards, remarks), options, remarks)
    if not others.archives:
        return None
    remarks.ignore("table", others.tables)
    tars = [name for name in others.archives if has_suffix(name, (".tar",))]
    if tars:  # zip files beside shards are more likely a download of them
        remarks.ignore("archive", sorted(set(others.archives) - set(tars)))
    names = _without_strays(dict.fromkeys(tars or others.archives, ""), remarks)
    return read_archives(root, list(names), options, remarks)


def _without_strays(files: dict[str, str], remarks: Remarks) -> dict[str, str]:
    """Where files are named as parts, those that are not belong to none of them."""
    parts = parts_of_files(list(files))
    if not any(parts.values()):
        return files
    remarks.ignore("shard", [name for name in files if not parts[name]])
    return {name: value for name, value in files.items() if parts[name]}


def _training_part_first(catalog: Catalog) -> Catalog:
    """Then queries, the test part and the rest."""
    if not len(catalog.parts.names):
        return catalog
    ranks = [_rank(part) for part in [*catalog.parts.names.tolist(), ""]]
    return catalog.take(np.argsort(np.array(ranks)[catalog.parts.codes], kind="stable"))


def _rank(part: str) -> int:
    return {"train": 0, "query": 1}.get(part, 3 if stage_of(part) == "val" else 2)
