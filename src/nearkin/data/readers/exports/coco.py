"""COCO's JSON, as CVAT, Roboflow, Label Studio, Wild Me, camera traps and converters write it."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from nearkin.data.boxes import Box, parse_box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import (
    CATEGORY,
    Export,
    Fields,
    Frame,
    understanding,
    with_progress,
)
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import read_part_name, stage_of
from nearkin.data.readers.suffixes import folder_of, stem_of
from nearkin.data.readers.tables.cells import as_flag, as_text

_SUBSET = re.compile(r"(?:instances|person_keypoints|labels|panoptic)_(.+)")
_PATH_KEYS = ("file_name", "filename", "path", "file", "coco_url")
_VIDEO_KEYS = ("video_id", "vid", "video", "seq_id", "sequence_id")
_NOTHING_THERE = ("empty", "blank")
_OF_IMAGES = (*_PATH_KEYS, "id", "width", "height", "license", "flickr_url")
_OF_ANNOTATIONS = ("id", "image_id", "bbox", "bbox_relative", "segmentation", "area", "iscrowd")


def read_coco(tree: Tree) -> Iterator[Export]:
    for name, document in tree.documents.items():
        if _is_coco(document):
            yield _read(tree, name, document)


def _is_coco(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    if not isinstance(annotations, list):
        return "categories" in document  # the images of a test part
    first = annotations[0] if annotations and isinstance(annotations[0], dict) else {}
    return "bbox" in first or not ("caption" in first or "segments_info" in first)


def _read(tree: Tree, name: str, document: Fields) -> Export:
    own = _SUBSET.fullmatch(stem_of(name))
    subset = own[1] if own else stem_of(name)
    part = (
        read_part_name(subset).part or read_part_name(posixpath.basename(folder_of(name)[:-1])).part
    )
    export = Export("COCO", [name], usual_folders(tree, name, subset), part)
    with understanding(tree.root / name, export.format) as place:
        categories = {
            _key(each["id"]): each.get("name") for each in document.get("categories") or ()
        }
        frames: dict[str, Frame] = {}
        place.unit = "image"
        for place.number, image in enumerate(document["images"], start=1):
            key = _key(image["id"])
            frame = _frame(image, tree.options.named_columns.get("path", ""), stage_of(part))
            if key not in frames:
                frames[key] = export.add(frame)
            elif frames[key].path != frame.path:
                raise ValueError(f"{frames[key].path} has the same id, {key}")
        place.unit = "annotation"
        annotations = with_progress("Reading COCO", document.get("annotations") or ())
        for place.number, annotation in enumerate(annotations, start=1):
            if (key := _key(annotation["image_id"])) not in frames:
                raise ValueError(f"no image has the id {key}")
            _mark(export, frames[key], annotation, categories)
    _drop_time_of_export(export.frames)
    _tell_videos_by_folders(export.frames)
    return export


def _key(value: Any) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(value) if isinstance(value, int) else as_text(value).strip().removesuffix(".0")


def _frame(image: Fields, path_key: str, stage: str) -> Frame:
    path = next(filter(None, map(image.get, (path_key, *_PATH_KEYS))), None)
    if path is None:
        raise KeyError("file_name")
    video = next((as_text(image[key]) for key in _VIDEO_KEYS if key in image), "")
    fields = {key: value for key, value in image.items() if key not in _OF_IMAGES}
    if stem_of(str(fields.get("name"))) == stem_of(str(path)):  # the file's name is nobody's
        del fields["name"]
    size = image.get("width"), image.get("height")
    return Frame(as_text(path), size, video=f"{stage}/{video}".strip("/"), fields=fields)


def _mark(export: Export, frame: Frame, annotation: Fields, categories: dict[str, Any]) -> None:
    box = _box(annotation)
    is_crowd = annotation.get("iscrowd") and as_flag(as_text(annotation["iscrowd"]))
    for key in _OF_ANNOTATIONS:
        annotation.pop(key, None)
    if isinstance(annotation.get("attributes"), dict):
        annotation |= annotation.pop("attributes")
    if category := _key(annotation.get("category_id")):
        if categories and category not in categories:
            raise ValueError(f"no category has the id {category}")
        annotation.setdefault(CATEGORY, categories.get(category) or category)
    is_of_a_trap = box is None or "seq_id" in frame.fields  # elsewhere a shelf may be `empty`
    if is_crowd:
        export.leave_out(frame, "of crowds")
    elif str(annotation.get(CATEGORY)).strip().lower() not in _NOTHING_THERE or not is_of_a_trap:
        export.mark(frame, box, annotation)


def _box(annotation: Fields) -> Box | None:
    box = annotation.get("bbox")
    if isinstance(box, str):
        try:
            box = parse_box(box)
        except ValueError:
            raise ValueError(f"the box {box} is not four numbers") from None
    if box not in (None, [], [None] * 4):
        return shapes.sized(box)
    if shares := annotation.get("bbox_relative"):
        return shapes.as_shares(shapes.sized(shares))
    outlines = annotation.get("segmentation")
    if isinstance(outlines, dict):
        raise ValueError("it has a mask and no bbox")
    return shapes.around(p for each in outlines for p in shapes.paired(each)) if outlines else None


def _tell_videos_by_folders(frames: list[Frame]) -> None:
    folders = [folder_of(frame.path.replace("\\", "/")) for frame in frames]
    if len({frame.video for frame in frames}) == 1 and len(set(folders)) > 1:
        for frame, folder in zip(frames, folders, strict=True):
            frame.video = f"{frame.video}/{folder}".strip("/")


def _drop_time_of_export(frames: list[Frame]) -> None:
    """Tools fill `date_captured` with the time of the export, or with 0."""
    if len({str(frame.fields.get("date_captured")) for frame in frames}) == 1:
        for frame in frames:
            frame.fields.pop("date_captured", None)
