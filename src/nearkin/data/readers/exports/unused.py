"""What lies in a tree and is not read: images without annotations, and the other way round."""

from collections.abc import Sequence

from nearkin.data.catalog import Catalog
from nearkin.data.readers.exports.annotations import CATEGORY, TRACK, Export, Mark
from nearkin.data.readers.exports.locating import ANNOTATION_FOLDER, IMAGE_FOLDER
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.suffixes import folder_of, is_prose, stem_of
from nearkin.wording import counted

_DESCRIBING = (".json", ".xml", ".txt", ".csv", ".mat")
_KNOWN = (
    "COCO, YOLO, Pascal VOC, CVAT, LabelMe, MOT, Label Studio, MegaDetector, Camtrap DP or Wildbook"
)


def has_class_folders(loose: Catalog) -> bool:
    names = (label.rpartition("/")[2] for label in loose.labels.names.tolist())
    return loose.num_classes > 1 and not any(map(IMAGE_FOLDER.fullmatch, names))


def gives_way_to_folders(exports: Sequence[Export], loose: Catalog) -> bool:
    """Class folders stand against a detector's boxes, and against a few files that add no names."""
    if not has_class_folders(loose):
        return False
    marks = [mark for export in exports for mark in export.marks]
    if exports[0].is_predicted or not marks:
        return True
    if 2 * sum(len(export.frames) for export in exports) >= len(loose):
        return False
    kinds = {(folder_of(mark.frame.path), _kind(mark)) for mark in marks}
    return len(kinds) == len({folder for folder, _ in kinds})


def _kind(mark: Mark) -> str:
    return f"{mark.fields.get(CATEGORY)} {mark.fields.get(TRACK)}"


def refuse_unread(tree: Tree, loose: Catalog) -> None:
    """Images without classes beside annotations would train on nothing that the user meant."""
    if tree.options.earlier_rules or tree.options.turns_off("label") or not len(loose):
        return
    if has_class_folders(loose):
        return
    files = [name for name in tree.files(*_DESCRIBING) if not is_prose(name)]
    with_images = set(map(folder_of, tree.images)) if files else set()
    for name in files:
        if folder_of(name) not in with_images and _is_about_images(tree, name):
            raise NotUnderstood(
                f"{tree.root} has annotations such as {name}, which are not {_KNOWN} as nearkin "
                "knows them. Convert them to a table of path, label and box. For the whole images "
                "without labels, give their own folder as DATA."
            )


def _is_about_images(tree: Tree, name: str) -> bool:
    steps = name.split("/")[:-1]
    if name.endswith((".json", ".xml")):  # a table of this name is said to be unusable elsewhere
        steps.append(stem_of(name))
    return any(map(ANNOTATION_FOLDER.fullmatch, steps)) or name in tree.sidecars


def say_unused(tree: Tree, exports: Sequence[Export], loose: Catalog) -> None:
    read = {name for export in exports for name in export.files}
    others = [name for name in tree.files(*_DESCRIBING) if name not in read and not is_prose(name)]
    tree.remarks.ignore("file", others)
    listed = {frame.path for export in exports if export.marks for frame in export.frames}
    if tree.image_root == tree.root and (rest := [p for p in loose.paths if p not in listed]):
        tree.remarks.warnings.append(
            f"Left out {counted(len(rest), 'image')} without annotations, such as {rest[0]}."
        )
