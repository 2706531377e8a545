"""Images that a table lists by their paths."""

from dataclasses import replace
from typing import NamedTuple

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.data.readers.file_parts import with_outer_parts
from nearkin.data.readers.finding import Found, find_images
from nearkin.data.readers.named_files import NamedFiles
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import stem_of
from nearkin.data.readers.tables import table_records
from nearkin.data.readers.tables.column_names import TRACK_NAMES
from nearkin.data.readers.tables.headers import Header
from nearkin.data.readers.videos import with_stretches_as_groups
from nearkin.data.storage.locations import Location
from nearkin.errors import require


class Listed(NamedTuple):
    """The catalog has the paths as the table gave them."""

    catalog: Catalog
    found: Found


def read_table(table: Location, options: ReadOptions, remarks: Remarks) -> Listed:
    header = Header(str(table), options, remarks)
    catalog = Catalog.of_files(table.parent, table_records(table, header))
    require(len(catalog), f"{table} lists no images. Add a row for each below the header.")
    are_tracks_labels = header.places.get("label", -1) == header.place_among(TRACK_NAMES)
    if are_tracks_labels and "group" not in {*header.places, *header.named}:
        catalog = with_stretches_as_groups(catalog, remarks)
    if (images := options.image_folder()) is not None:
        remarks.applied.add("images")
    # A list called list_query.txt means the images in test/, where train/ has the same names.
    own_part = read_part_name(stem_of(table.name)).part
    parts = with_outer_parts(catalog, Category.repeated(own_part, len(catalog))).parts
    found = find_images(table.parent, catalog.paths, parts, images, remarks)
    return Listed(replace(catalog, source=NamedFiles(*found), root=found.root), found)
