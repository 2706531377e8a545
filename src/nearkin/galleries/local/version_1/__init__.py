"""Galleries of format version 1: a LanceDB table, an index, and a manifest that committed both.

They are only read here. Answers come from the index. The table, which takes lancedb, has the
thumbnails and the uploads.
"""

from nearkin.galleries.local.version_1.converting import contents_of, damage_of
from nearkin.galleries.local.version_1.files import (
    TABLES_FOLDER,
    copy_files,
    details_file,
    has_files,
    is_being_converted,
    is_unconverted,
    remove_converted_files,
    shutting_out_old_releases,
)
from nearkin.galleries.local.version_1.view import Reader, Replaced

__all__ = [
    "TABLES_FOLDER",
    "Reader",
    "Replaced",
    "contents_of",
    "copy_files",
    "damage_of",
    "details_file",
    "has_files",
    "is_being_converted",
    "is_unconverted",
    "remove_converted_files",
    "shutting_out_old_releases",
]
