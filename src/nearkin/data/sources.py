"""The one reader behind every DATA argument."""

from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.folders import IMAGE_SUFFIXES, Part, folder_records
from nearkin.data.tables import TABLE_SUFFIXES, table_records
from nearkin.errors import InputError, require
from nearkin.files import PathLike


def read_catalog(data: PathLike, part: Part = "all") -> Catalog:
    """The images of a folder, a table or one image file.

    `part` matters for a folder that is split into parts, such as `train/` and `test/`.
    """
    path = Path(data)
    require(path.exists(), f"{path} does not exist. Give a folder of images or a CSV table.")
    if path.is_dir():
        catalog = Catalog.from_records(path, folder_records(path, part))
        kinds = ", ".join(IMAGE_SUFFIXES)
        require(len(catalog), f"{path} holds no images ({kinds}). Give a folder that does.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        catalog = Catalog.from_records(path.parent, table_records(path))
        require(len(catalog), f"{path} lists no images. Add a row for each below the header.")
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        catalog = Catalog.from_records(path.parent, [Record(path.name)])
    else:
        raise InputError(f"{path} is not a folder, a CSV table or an image. Give one of those.")
    return catalog
