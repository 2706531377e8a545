"""Pascal VOC: an XML file for each image, and lists of the parts. LabelMe's older XML is alike."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from nearkin.data.boxes import Box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import CATEGORY, Export, Fields, Frame, understanding
from nearkin.data.readers.exports.locating import (
    Finder,
    require_images,
    telling_folders,
    with_images,
    without_image_folders,
)
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.suffixes import folder_of, stem_of

_ROOT = re.compile(r"<(!DOCTYPE\s+)?annotation[\s>\[]")
_LIST = re.compile(r"(.*)ImageSets/(?:Main/)?[^/]+\.txt", re.IGNORECASE)


def read_voc(tree: Tree) -> Iterator[Export]:
    offered = tree.offered(".xml")
    if not any(_ROOT.search(tree.start(name)) for name in tree.probes(offered)):
        return
    files = [name for name in offered if name in tree.sidecars or _ROOT.search(tree.start(name))]
    export = Export("Pascal VOC", files)
    parts, lists = _parts(tree)
    finder = Finder(tree)
    lost = []
    for name, twin in with_images(tree, export):
        root = tree.xml(name)
        with understanding(tree.root / name, export.format) as place:
            image = twin or _named_image(finder, name, root)
            if not image:
                lost.append(name)
                continue
            size = _text(root, "size/width", "*/ncols"), _text(root, "size/height", "*/nrows")
            key = telling_folders(folder_of(name)) + stem_of(name)
            frame = export.add(Frame(image, size, parts.get(key, "")))
            frame.video = without_image_folders(folder_of(image)).rstrip("/")
            place.unit = "object"
            for place.number, thing in enumerate(root.iterfind("object"), start=1):
                if _text(thing, "deleted") != "1":
                    export.mark(frame, _box(thing), _fields(thing))
    require_images(tree, export, lost)
    _count_from_one(export)
    export.files += lists
    yield export


def _text(element: Element, *paths: str) -> str:
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), "")


def _named_image(finder: Finder, name: str, root: Element) -> str | None:
    stated = _text(root, "filename").replace("\\", "/")
    is_other = stated and stem_of(stated) != stem_of(name)
    return finder.by_name(folder_of(name) + stated, "") if is_other else None


def _parts(tree: Tree) -> tuple[dict[str, str], list[str]]:
    """Each listed image's part, and the lists. `trainval` counts for what no other list has."""
    parts: dict[str, str] = {}
    lists = [match for name in tree.files(".txt") if (match := _LIST.fullmatch(name))]
    for match in sorted(lists, key=lambda match: "trainval" in match[0].lower()):
        part, rest = read_part_name(stem_of(match[0]))
        for _, line in tree.lines(match[0]) if part and not rest else ():
            for spelling in (line, line.split()[0], stem_of(line)):
                parts.setdefault(telling_folders(match[1]) + spelling, part)
    return parts, [match[0] for match in lists]


def _box(thing: Element) -> Box:
    if (box := thing.find("bndbox")) is not None:
        return shapes.around(
            (_text(box, f"x{end}"), _text(box, f"y{end}")) for end in ("min", "max")
        )
    if (box := thing.find("robndbox")) is not None:
        upright = shapes.centred(*(_text(box, key) for key in ("cx", "cy", "w", "h")))
        return shapes.turned(upright, math.degrees(shapes.number(_text(box, "angle"))))
    if (polygon := thing.find("polygon")) is not None:
        values = [each.text for each in polygon.iter() if re.fullmatch(r"[xy]\d*", each.tag)]
        return shapes.around(shapes.paired(values))
    raise KeyError("bndbox")


def _fields(thing: Element) -> Fields:
    fields = {each.tag: (each.text or "").strip() for each in thing if not len(each)}
    fields[CATEGORY] = fields.pop("name")
    fields.pop("id", None)  # it counts the objects of one image
    attributes = thing.iterfind("attributes/attribute")
    return fields | {_text(each, "name"): _text(each, "value") for each in attributes}


def _count_from_one(export: Export) -> None:
    """VOC numbers pixels from 1. Tools that count from 0 show it by a 0 or by a fraction."""
    boxes = [mark.box for mark in export.marks if mark.box]
    if all(x >= 1 and y >= 1 and x.is_integer() and y.is_integer() for x, y, _, _ in boxes):
        shifted = ((x - 1, y - 1, width + 1, height + 1) for x, y, width, height in boxes)
        export.marks = [m._replace(box=box) for m, box in zip(export.marks, shifted, strict=True)]
