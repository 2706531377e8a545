"""LabelMe, and tools such as X-AnyLabeling: a JSON file of shapes for each image."""

import math
from collections.abc import Iterator

from nearkin.data.boxes import Box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import CATEGORY, Export, Fields, Frame, understanding
from nearkin.data.readers.exports.locating import require_images, with_images
from nearkin.data.readers.exports.tree import Tree

_OPEN_SHAPES = ("point", "points", "line", "linestrip")


def read_labelme(tree: Tree) -> Iterator[Export]:
    offered = tree.offered(".json")
    if not any(_is_labelme(tree, name) for name in tree.probes(offered)):
        return
    is_damaged = (name for name in offered if name in tree.sidecars and "}" not in tree.start(name))
    files = {*is_damaged, *(name for name in offered if _is_labelme(tree, name))}
    export = Export("LabelMe", sorted(files))
    lost = []
    for name, twin in with_images(tree, export):
        document = tree.json(name)
        with understanding(tree.root / name, export.format):
            stated = tree.beside(name, (document.get("imagePath") or "").replace("\\", "/"))
            if image := twin or (stated if tree.has_image(stated) else ""):
                size = document.get("imageWidth"), document.get("imageHeight")
                _mark(export, export.add(Frame(image, size)), document)
            else:
                lost.append(name)
    require_images(tree, export, lost)
    yield export


def _is_labelme(tree: Tree, name: str) -> bool:
    start = tree.json_start(name)
    has_shapes = '"shapes"' in start and ('"points"' in start or '"imagePath"' in start)
    return start[:1] == "{" and (has_shapes or '"imageData"' in start)


def _mark(export: Export, frame: Frame, document: Fields) -> None:
    things: dict[object, list[Fields]] = {}
    for number, shape in enumerate(document["shapes"]):
        if shape.get("shape_type") in _OPEN_SHAPES:
            export.leave_out(frame, "of points or lines")
            continue
        # Outlines with one label and one group are the visible pieces of one thing.
        is_piece = shape.get("group_id") is not None and shape.get("shape_type") != "rectangle"
        key = (shape["label"], shape["group_id"]) if is_piece else number
        things.setdefault(key, []).append(shape)
    for first, *others in things.values():
        own = {key: first.get(key) for key in ("group_id", "description")}
        fields = {**own, **(first.get("attributes") or {}), CATEGORY: first["label"]}
        export.mark(frame, shapes.joined(map(_box, [first, *others])), fields)
    flags = [name for name, is_set in (document.get("flags") or {}).items() if is_set]
    if len(flags) == 1 and not document["shapes"]:
        export.mark(frame, None, {CATEGORY: flags[0]})


def _box(shape: Fields) -> Box:
    if shape.get("shape_type") != "circle":
        return shapes.around(shape["points"])
    centre, edge = ([*map(shapes.number, point)] for point in shape["points"])
    radius = math.dist(centre, edge)
    return shapes.ellipse(centre[0], centre[1], radius, radius)
