"""YOLO: a text file for each image, with a class and a shape in shares on each line."""

import re
from collections.abc import Iterator
from typing import Any

from nearkin.data.boxes import Box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import (
    CATEGORY,
    TRACK,
    Export,
    Fields,
    Frame,
    understanding,
)
from nearkin.data.readers.exports.locating import require_images, with_images, without_image_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.exports.yolo_settings import NAME_LISTS, Settings, read_settings
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.suffixes import folder_of, stem_of

_LINE = re.compile(r"\d+(\.0*)?([ \t]+-?[01]?([.,]\d+)?([eE]-\d+)?(?<=\d)){4}(\s|$)")
_VISIBILITIES = (0, 1, 2)


def read_yolo(tree: Tree) -> Iterator[Export]:
    settings = read_settings(tree)
    if tree.given and settings is None:
        return
    files = _label_files(tree, is_certain=settings is not None)
    if not files:
        return
    settings = settings or Settings()
    export = Export("YOLO", files)
    lost = []
    for name, image in with_images(tree, export):
        if not image:
            lost.append(name)
            continue
        frame = export.add(Frame(image, part=settings.part_of(image), video=_video(image)))
        with understanding(tree.root / name, export.format) as place:
            names = settings.names_for(tree, name)
            place.unit = "line"
            for place.number, line in tree.lines(name):
                export.mark(frame, *_parsed(line, names, settings.has_keypoints))
    require_images(tree, export, lost)
    export.files += settings.files
    yield export


def _label_files(tree: Tree, is_certain: bool) -> list[str]:
    """The text files of the folders that hold labels, without their lists of names or of images."""
    folders: dict[str, list[str]] = {}
    for name in tree.files(".txt"):
        part, rest = read_part_name(stem_of(name))
        is_list = name.rpartition("/")[2] in NAME_LISTS or (part and not rest)
        if name in tree.sidecars or not (is_list or stem_of(name).lower().startswith("readme")):
            folders.setdefault(folder_of(name), []).append(name)
    labels, blank = [], []
    for folder, names in folders.items():
        is_expected = is_certain and "labels" in folder.split("/")
        own = names if is_expected else [name for name in names if name in tree.sidecars]
        starts = [start for name in tree.probes(own) if (start := tree.start(name).strip())]
        if is_expected or any(map(_LINE.match, starts)):
            labels += names
        elif own and not starts:
            blank += own
    return sorted([*labels, *blank]) if labels else []


def _video(image: str) -> str:
    return without_image_folders(folder_of(image)).rstrip("/")


def _parsed(line: str, names: dict[int, str], has_keypoints: bool) -> tuple[Box, Fields]:
    first, *words = line.split()
    kind = shapes.number(first)
    if not kind.is_integer() or kind < 0 or (names and int(kind) not in names):
        raise ValueError(f"{first} is not the number of one of its classes")
    fields: dict[str, Any] = {CATEGORY: names.get(int(kind), int(kind))}
    values = list(map(shapes.number, words))
    if len(values) < 4:
        raise ValueError("it is not a class and then four numbers")
    if len(values) in (5, 6) and words[-1].isdecimal() and (len(values) == 5 or values[-1] > 1):
        fields[TRACK] = words[-1]  # after the box, or after its confidence
    if len(values) <= 5 or fields.get(TRACK) or has_keypoints or _are_keypoints(values[4:]):
        return shapes.as_shares(shapes.centred(*values[:4])), fields
    outline = values[:-1] if len(values) % 2 else values  # a confidence or a track may follow
    return shapes.as_shares(shapes.around(shapes.paired(outline))), fields


def _are_keypoints(values: list[float]) -> bool:
    return len(values) % 3 == 0 and all(value in _VISIBILITIES for value in values[2::3])
