"""DATA that a path or a URL names: a folder, a table, archives, Parquet files or one file."""

import os
import posixpath
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.decoding import has_image_content
from nearkin.data.readers.archives import read_archives
from nearkin.data.readers.exports import read_export_file
from nearkin.data.readers.folders import read_folder
from nearkin.data.readers.frame_names import is_video
from nearkin.data.readers.listed import read_table
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.parquet_images import image_column, read_parquet_images
from nearkin.data.readers.reid_names import with_named_cameras
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    PARQUET_SUFFIXES,
    TABLE_SUFFIXES,
    has_suffix,
)
from nearkin.data.readers.videos import with_frames
from nearkin.data.storage.locations import Location, is_file, locate
from nearkin.data.storage.retries import retried
from nearkin.data.storage.urls import Url
from nearkin.errors import InputError, require

MOST_SHARDS = 1_000_000


class Shards(tuple[Location, ...]):
    """Files that were listed one by one, and are one data set."""


def read_path(data: object, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    if not isinstance(data, str | os.PathLike | Shards):
        return None
    catalog, own = _read_afresh(data if isinstance(data, Shards) else locate(data), options)
    remarks.include(own)
    return catalog


@retried
def _read_afresh(data: Location | Shards, options: ReadOptions) -> tuple[Catalog, Remarks]:
    remarks = Remarks()
    if isinstance(data, Shards):
        return _read_shards(data, options, remarks), remarks
    return _read(data, options, remarks), remarks


def _read(location: Location, options: ReadOptions, remarks: Remarks) -> Catalog:
    if not location.exists():
        return _read_shards(expand_braces(location), options, remarks)
    if location.is_dir():
        return read_folder(location, options, remarks)
    if is_shard(location, options):
        return _read_shards([location], options, remarks)
    if (marked := read_export_file(location, options, remarks)) is not None:
        return with_named_cameras(marked, options, remarks)
    if has_suffix(location.name, TABLE_SUFFIXES):
        listed, found = read_table(location, options, remarks)
        frames = with_frames(listed, found.paths, options, remarks)
        return with_named_cameras(frames, options, remarks)
    if is_video(location.name):
        video = Catalog.of_files(location.parent, [Record(location.name)])
        return with_frames(video, video.paths, options, remarks)
    is_image = isinstance(location, Path) and has_image_content(location)
    if is_image or has_suffix(location.name, IMAGE_SUFFIXES):
        return Catalog.of_files(location.parent, [Record(location.name)])
    raise InputError(
        f"{location} is not a folder, a table (CSV, TSV, JSON, Parquet or xlsx), an export that "
        "nearkin knows, a zip file, an uncompressed .tar file, an image or a video. Unpack or "
        "convert it."
    )


def is_shard(location: Location, options: ReadOptions) -> bool:
    """Whether it is an archive, or a Parquet file that holds images."""
    if has_suffix(location.name, ARCHIVE_SUFFIXES):
        return is_file(location)
    is_parquet = has_suffix(location.name, PARQUET_SUFFIXES) and is_file(location)
    return is_parquet and image_column(location, options) is not None


def expand_braces(pattern: Location) -> list[Location]:
    """The files that a name such as `{train,val}-{000..127}.tar` stands for."""
    try:
        names = list(islice(braceexpand(str(pattern), escape=False), MOST_SHARDS + 1))
    except ValueError:  # its braces do not pair
        names = [str(pattern)]
    require(
        names != [str(pattern)], f"{pattern} does not exist. Give a folder of images or a table."
    )
    require(len(names) <= MOST_SHARDS, f"{pattern} names over the limit of {MOST_SHARDS:,} files.")
    files = list(map(locate, names))
    for file in files:
        require(is_file(file), f"{pattern} names {file}, which is not a file.")
    return files


def shared_folder(files: Sequence[Location]) -> tuple[Location, list[str]]:
    """The innermost folder that holds all of them, and their paths from it."""
    keys = [f.key if isinstance(f, Url) else f.absolute().as_posix() for f in files]
    common = posixpath.commonpath([posixpath.dirname(key) for key in keys])
    root = Url(files[0].protocol, common) if isinstance(files[0], Url) else Path(common)
    return root, [key.removeprefix(common).lstrip("/") for key in keys]


def _read_shards(files: Sequence[Location], options: ReadOptions, remarks: Remarks) -> Catalog:
    root, names = shared_folder(files)
    if all(has_suffix(name, ARCHIVE_SUFFIXES) for name in names):
        return read_archives(root, names, options, remarks)
    columns = {}
    for name in names:
        column = image_column(root / name, options)
        if column is None:
            raise InputError(
                f"{root / name} is not a Parquet file of images. Shards must all be those, or all "
                "be archives."
            )
        columns[name] = column
    return read_parquet_images(root, columns, options, remarks)
