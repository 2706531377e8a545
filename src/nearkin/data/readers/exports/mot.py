"""MOTChallenge: SEQUENCE/gt/gt.txt, with a line for each box in the frames of SEQUENCE/img1/."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import CATEGORY, TRACK, Export, Frame, understanding
from nearkin.data.readers.exports.locating import IMAGE_FOLDER, images_by_folder, numbered
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.remarks import NotUnderstood

_TRUTH = re.compile(r"(.*?)(?:(?<![^/])gt/)?(?<![^/])gt\.txt", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_LINE = re.compile(r"(?m)^\s*\d+(\.0*)?([,;\s]+-?[\d.]+(e[-+]?\d+)?){5}")
_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)/$")  # MOT17 has each sequence once for each of these


def read_mot(tree: Tree) -> Iterator[Export]:
    truths = [match for name in tree.offered("gt.txt") if (match := _TRUTH.fullmatch(name))]
    truths = [match for match in truths if _is_mot(tree, match[0])]
    folders = images_by_folder(tree) if truths else {}
    sequences: dict[str, re.Match[str]] = {}
    for match in truths:
        if sequences.setdefault(_DETECTOR.sub("", match[1]), match) is match:
            yield _read(tree, match[0], match[1], folders)


def _is_mot(tree: Tree, name: str) -> bool:
    start = tree.start(name).replace('"', "").replace("\r", "\n")
    return bool(_LINE.search(start))


def _read(tree: Tree, name: str, sequence: str, folders: dict[str, list[str]]) -> Export:
    export = Export("MOT", [name])
    about = _sequence_info(tree, sequence)
    video = posixpath.basename(sequence[:-1]) or about.get("name") or tree.root.resolve().name
    images = _images(tree, name, sequence, about, folders)
    size = about.get("imwidth"), about.get("imheight")
    labels = tree.beside(name, "labels.txt")
    categories = dict(tree.lines(labels)) if tree.has(labels) else {}
    export.files += [labels] if categories else []
    rows = [
        (number, _SEPARATOR.split(line.replace('"', "").rstrip(",;")))
        for number, line in tree.lines(name)
    ]
    if rows[0][1][0].isalpha():  # a header, which some tools add
        del rows[0]
    if 0 in images and not any(cells[0] == "0" for _, cells in rows):
        images = {number + 1: image for number, image in images.items()}  # frames count from 1
    frames: dict[int, Frame] = {}

    def frame_at(number: int) -> Frame:
        if number not in frames:
            path = images.get(number, f"{sequence}img1/{number:06}.jpg")
            frames[number] = export.add(Frame(path, size, video=video, fields={"video": video}))
        return frames[number]

    with understanding(tree.root / name, export.format) as place:
        for number in images:
            if number <= int(about.get("seqlength", 0)):  # so a frame without a line is empty
                frame_at(number)
        place.unit = "line"
        for place.number, cells in rows:
            at, track, *rest = map(shapes.number, cells)
            box, frame = shapes.sized(rest[:4]), frame_at(int(at))
            if rest[4:5] == [0]:
                export.leave_out(frame, "marked to be ignored")
                continue
            category = categories.get(int(rest[5])) if len(rest) > 5 else None
            export.mark(frame, box, {TRACK: int(track) if track >= 0 else None, CATEGORY: category})
    return export


def _sequence_info(tree: Tree, sequence: str) -> dict[str, str]:
    entries = (line.partition("=") for line in tree.start(f"{sequence}seqinfo.ini").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in entries if value.strip()}


def _images(
    tree: Tree, name: str, sequence: str, about: dict[str, str], folders: dict[str, list[str]]
) -> dict[int, str]:
    own = posixpath.basename(sequence[:-1])
    # Some sets keep all their frames apart, in a folder for each sequence.
    apart = (f[: f.rindex(f"{own}/") + len(own) + 1] for f in folders if own in f.split("/")[:-1])
    for home in chain([sequence], apart):
        inside = (f for f in folders if f.startswith(home))
        usual = (f for f in inside if IMAGE_FOLDER.fullmatch(f[len(home) : -1]))
        for folder in chain([f"{home}{about.get('imdir', 'img1')}/"], usual, [home]):
            if images := numbered(folders.get(folder, ())):
                return images
    raise NotUnderstood(
        f"{tree.root / name} is in the MOT format, and its frames are not there. Extract them to "
        f"{tree.root / sequence / 'img1'}, as 000001.jpg and so on."
    )
