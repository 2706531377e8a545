"""CVAT's own XML: shapes by image, or tracks over the frames of videos."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from nearkin.data.boxes import Box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import (
    CATEGORY,
    TRACK,
    Export,
    Fields,
    Frame,
    Place,
    understanding,
)
from nearkin.data.readers.exports.cvat_frames import video_frames
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.suffixes import stem_of

_ROOT = re.compile(r"<(!DOCTYPE\s+)?annotations[\s>\[]")
_UNSET = "__undefined__"


def read_cvat(tree: Tree) -> Iterator[Export]:
    for name in tree.singles(".xml"):
        if not _ROOT.search(tree.start(name)):
            continue
        root = tree.xml(name)
        if root.find("image[@name]") is None and root.find("track[@label]") is None:
            continue
        subset = root.findtext("meta/*/subset") or stem_of(name)
        export = Export("CVAT's XML", [name], usual_folders(tree, name, subset))
        export.part = read_part_name(subset).part
        with understanding(tree.root / name, export.format) as place:
            if root.find("track") is None:
                _read_images(tree, export, root, place)
            else:
                _read_tracks(tree, export, root, place)
        yield export


def _read_images(tree: Tree, export: Export, root: Element, place: Place) -> None:
    place.unit = "image"
    for image in root.iterfind("image"):
        place.number = path = image.attrib["name"]
        subset = image.get("subset", "")
        size = image.get("width"), image.get("height")
        frame = Frame(f"{subset}/{path}" if subset else path, size, read_part_name(subset).part)
        frame.video = image.get("task_id", "")
        export.add(frame)
        tags = [each for each in image if each.tag == "tag"]
        drawn = [each for each in image if each.tag != "tag"]
        for tag in tags if drawn else ():
            frame.fields |= _attributes(tag) | {"tag": tag.get("label")}
        for shape in drawn or tags:
            _mark(export, frame, shape, {CATEGORY: shape.attrib["label"]})


def _read_tracks(tree: Tree, export: Export, root: Element, place: Place) -> None:
    tasks: dict[tuple[str, str], list[Element]] = defaultdict(list)
    for track in root.iterfind("track"):
        tasks[track.get("task_id", ""), track.get("subset", "")].append(track)
    for (task, subset), tracks in tasks.items():
        seen = [(t, shape) for t in tracks for shape in t if shape.get("outside", "0") == "0"]
        drawn = [(track, shape) for track, shape in seen if shape.tag != "attribute"]
        numbers = {int(shape.attrib["frame"]) for _, shape in drawn}
        frames = video_frames(tree, export, root, task, subset, numbers)
        place.unit = "track"
        for track, shape in drawn:
            place.number = track.attrib["id"]
            fields = {CATEGORY: track.attrib["label"], TRACK: place.number, **_attributes(track)}
            _mark(export, frames[int(shape.attrib["frame"])], shape, fields)
    export.folders = ("",)


def _mark(export: Export, frame: Frame, shape: Element, fields: Fields) -> None:
    if shape.tag in ("points", "polyline", "skeleton"):
        export.leave_out(frame, "of points or lines")
    else:
        export.mark(frame, None if shape.tag == "tag" else _box(shape), fields | _attributes(shape))


def _attributes(element: Element) -> Fields:
    texts = {a.attrib["name"]: (a.text or "").strip() for a in element.iterfind("attribute")}
    return {name: text for name, text in texts.items() if text != _UNSET}


def _box(shape: Element) -> Box:
    values = shape.attrib
    degrees = shapes.number(values.get("rotation", 0))
    match shape.tag:
        case "box":
            corners = (values["xtl"], values["ytl"]), (values["xbr"], values["ybr"])
            return shapes.turned(shapes.around(corners), degrees)
        case "polygon":
            return shapes.around(point.split(",") for point in values["points"].split(";"))
        case "ellipse":
            return shapes.ellipse(values["cx"], values["cy"], values["rx"], values["ry"], degrees)
        case "mask":
            return shapes.sized([values[key] for key in ("left", "top", "width", "height")])
        case "cuboid" if "xtl1" in values:
            ends = [key[1:] for key in values if re.fullmatch(r"x[tb][lr][12]", key)]
            return shapes.around((values[f"x{end}"], values[f"y{end}"]) for end in ends)
    raise ValueError(f"a {shape.tag} has no box in the image")
