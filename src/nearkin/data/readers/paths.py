"""DATA that a path names: a folder, a table, tar shards or one image."""

import os
from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.decoding import has_image_content
from nearkin.data.readers.folders import read_folder
from nearkin.data.readers.options import Part, ReadOptions
from nearkin.data.readers.shards import expand_shards, is_shard, read_shards
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, TABLE_SUFFIXES
from nearkin.data.readers.tables import table_records
from nearkin.errors import InputError, require


def read_path(data: object, part: Part, options: ReadOptions) -> Catalog | None:
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data)
    if is_shard(path):
        return read_shards([path])
    if not path.exists():
        shards = expand_shards(path)
        require(shards, f"{path} does not exist. Give a folder of images or a table.")
        return read_shards(shards)
    if path.is_dir():
        return read_folder(path, part)
    if path.suffix.lower() in TABLE_SUFFIXES:
        catalog = Catalog.of_files(path.parent, table_records(path, options.columns))
        require(len(catalog), f"{path} lists no images. Add a row for each below the header.")
        return catalog
    if path.suffix.lower() in IMAGE_SUFFIXES or has_image_content(path):
        return Catalog.of_files(path.parent, [Record(path.name)])
    raise InputError(
        f"{path} is not a folder, a table (CSV, TSV, Parquet or xlsx), an uncompressed .tar "
        "shard or an image. Unpack or convert it."
    )
