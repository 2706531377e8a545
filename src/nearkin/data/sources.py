"""The one reader behind every DATA argument."""

import os
from collections.abc import Sequence
from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.decoding import has_image_content
from nearkin.data.folders import Part, folder_records
from nearkin.data.shards import expand_shards, is_shard, shard_records
from nearkin.data.suffixes import IMAGE_SUFFIXES, TABLE_SUFFIXES
from nearkin.data.tables import table_records
from nearkin.errors import InputError, require
from nearkin.files import PathLike
from nearkin.settings.values import ColumnNames, parse_columns


def read_catalog(data: PathLike, part: Part = "all", columns: ColumnNames = None) -> Catalog:
    """The images of a folder, a table, tar shards or one image file.

    `part` matters for a folder that is split into parts, such as `train/` and `test/`.
    """
    path, names = Path(data), parse_columns(columns)
    if shards := [path] if is_shard(path) else [] if path.exists() else expand_shards(path):
        return _read_shards(shards)
    require(path.exists(), f"{path} does not exist. Give a folder of images or a table.")
    if path.is_dir():
        catalog = Catalog.from_records(path, folder_records(path, part))
        kinds = ", ".join(IMAGE_SUFFIXES)
        require(len(catalog), f"{path} holds no images ({kinds}). Give a folder that does.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        catalog = Catalog.from_records(path.parent, table_records(path, names))
        require(len(catalog), f"{path} lists no images. Add a row for each below the header.")
    elif path.suffix.lower() in IMAGE_SUFFIXES or has_image_content(path):
        catalog = Catalog.from_records(path.parent, [Record(path.name)])
    else:
        raise InputError(
            f"{path} is not a folder, a table (CSV, TSV, Parquet or xlsx), an uncompressed .tar "
            "shard or an image. Unpack or convert it."
        )
    return catalog


def read_together(paths: Sequence[Path], part: Part, columns: ColumnNames = None) -> Catalog:
    """Several data sets as domains. Shards that a shell has listed one by one are one data set."""
    if all(map(is_shard, paths)):
        return _read_shards(paths)
    return Catalog.combine([read_catalog(path, part, columns) for path in paths])


def _read_shards(shards: Sequence[Path]) -> Catalog:
    root = Path(os.path.commonpath([shard.absolute().parent for shard in shards]))
    names = [shard.absolute().relative_to(root).as_posix() for shard in shards]
    catalog = Catalog.from_records(root, shard_records(root, names))
    require(
        len(catalog), f"{shards[0]} holds no images. Give shards of x.jpg with x.cls or x.json."
    )
    return catalog
