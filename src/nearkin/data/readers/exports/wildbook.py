"""Wildbook's bulk import: a row for each encounter, with a column for each of its photos."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress

from nearkin.data.readers.exports.annotations import Export, Frame
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.suffixes import has_suffix
from nearkin.data.readers.tables.column_names import plain

_FIRST_PHOTO = "Encounter.mediaAsset0"
_PHOTO = re.compile(r"encountermediaasset\d+")
_NAMES = ("MarkedIndividual.individualID", "Encounter.individualID", "MarkedIndividual.name0.value")
_WORKBOOK_TEXTS = ("xl/sharedStrings.xml", "xl/worksheets/sheet1.xml")


def read_wildbook(tree: Tree) -> Iterator[Export]:
    if "path" in tree.options.named_columns:  # then it is an ordinary table
        return
    for name in tree.singles(".csv", ".tsv", ".xlsx"):
        if not _is_wildbook(tree, name):
            continue
        export = Export("Wildbook's table", [name], usual_folders(tree, name))
        for line, row in tree.rows(name, _FIRST_PHOTO, *_NAMES):
            photos = [row.pop(column) for column in list(row) if _PHOTO.fullmatch(plain(column))]
            individual = next(filter(None, map(row.get, _NAMES)), "")
            fields = row | {"individual": individual, "encounter": f"{name}:{line}"}
            for photo in filter(None, photos):
                export.mark(export.add(Frame(photo)), None, fields)
        yield export


def _is_wildbook(tree: Tree, name: str) -> bool:
    if not has_suffix(name, (".xlsx",)):
        return tree.mentions(name, _FIRST_PHOTO)
    with tree.open(name) as file, suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as book:
        texts = (book.open(each) for each in _WORKBOOK_TEXTS if each in book.namelist())
        return any(_FIRST_PHOTO.encode() in text.read(1 << 16) for text in texts)
    return False
