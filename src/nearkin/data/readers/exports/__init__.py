"""What annotation tools export. To add a format, add its reader to `FORMATS`.

A reader yields an `Export` for each set of annotations in a tree that is certainly its own, and
raises `NotUnderstood` for one that it cannot then read.
"""

import re
from collections.abc import Callable, Iterator

from nearkin.data.catalog import Catalog
from nearkin.data.readers.exports.annotations import Export
from nearkin.data.readers.exports.camtrap_dp import read_camtrap_dp
from nearkin.data.readers.exports.cataloguing import catalog_of
from nearkin.data.readers.exports.coco import read_coco
from nearkin.data.readers.exports.cvat import read_cvat
from nearkin.data.readers.exports.label_studio import read_label_studio
from nearkin.data.readers.exports.labelme import read_labelme
from nearkin.data.readers.exports.megadetector import read_megadetector
from nearkin.data.readers.exports.mot import read_mot
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.exports.unused import gives_way_to_folders, refuse_unread, say_unused
from nearkin.data.readers.exports.voc import read_voc
from nearkin.data.readers.exports.wildbook import read_wildbook
from nearkin.data.readers.exports.yolo import read_yolo
from nearkin.data.readers.exports.yolo_settings import data_folder
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import ANNOTATION_SUFFIXES, has_suffix
from nearkin.data.storage.locations import Location, subfolders

# Where a tree holds several, the first is used: those that can name individuals come first.
FORMATS: list[Callable[[Tree], Iterator[Export]]] = [
    *(read_cvat, read_mot, read_coco, read_label_studio, read_camtrap_dp, read_wildbook),
    *(read_labelme, read_voc, read_yolo, read_megadetector),
]
_INNER_FOLDER = re.compile(r"(annotation|anno?|label|xml|json|gt)s?", re.IGNORECASE)


def find_exports(tree: Tree) -> list[Export]:
    """Those of the first format that has any annotations in the tree."""
    without_marks: list[Export] = []
    for read in FORMATS if not tree.options.earlier_rules else ():
        exports = list(read(tree))
        if any(export.marks for export in exports):
            return exports
        without_marks = without_marks or exports
    return without_marks


def read_export_file(file: Location, options: ReadOptions, remarks: Remarks) -> Catalog | None:
    """None for a file that is in none of the formats."""
    if options.earlier_rules or not has_suffix(file.name, ANNOTATION_SUFFIXES):
        return None
    tree = Tree(file.parent, options, given=file.name)
    if (folder := data_folder(tree)) and (home := file.parent / folder).is_dir():
        if home.resolve() != file.parent.resolve():
            tree = Tree(home, options, given=str(file.resolve()))
    elif _is_inner(file.parent, inner := file.resolve().parent.name):
        outer = file.parent.parent if file.parent.name == inner else file.resolve().parent.parent
        tree = Tree(outer, options, given=f"{inner}/{file.name}")
    if not (exports := find_exports(tree)):
        return None
    return _with_remarks(catalog_of(tree, exports), tree, remarks)


def _is_inner(folder: Location, name: str) -> bool:
    """Whether the images of the annotations in a folder lie beside it."""
    return bool(_INNER_FOLDER.fullmatch(name)) and "images" not in subfolders(folder)


def read_exports(
    tree: Tree, exports: list[Export], loose: Catalog, remarks: Remarks
) -> Catalog | None:
    """The annotations of a whole tree, whose images by themselves are `loose`.

    None if the images are better read by their folders.
    """
    if not exports:
        refuse_unread(tree, loose)
        return None
    if gives_way_to_folders(exports, loose):
        remarks.warnings.append(
            f"{exports[0].files[0]} is {exports[0].format}, and its boxes are not used: the images "
            "are read whole, with their folders as labels. To use the boxes, give it as DATA."
        )
        return None
    catalog = catalog_of(tree, exports)
    say_unused(tree, exports, loose)
    return _with_remarks(catalog, tree, remarks)


def _with_remarks(catalog: Catalog, tree: Tree, remarks: Remarks) -> Catalog:
    remarks.include(tree.remarks)
    remarks.applied.add("images")
    return catalog
