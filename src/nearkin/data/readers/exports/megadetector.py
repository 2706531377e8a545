"""MegaDetector's output: boxes in shares, each with a confidence."""

from collections.abc import Iterator
from typing import Any

from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import Export, Fields, Frame, understanding
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix

# What its makers advise, for files that do not say.
_THRESHOLD, _THRESHOLD_OF_V4 = 0.2, 0.8
_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_NOT_ANIMALS = ("person", "vehicle")


def read_megadetector(tree: Tree) -> Iterator[Export]:
    for name, document in tree.documents.items():
        is_list = _is_list_of_detections(document)
        if not is_list and not (isinstance(document, dict) and "detection_categories" in document):
            continue
        export = Export("MegaDetector's output", [name], usual_folders(tree, name))
        export.is_predicted = True
        with understanding(tree.root / name, export.format) as place:
            batch = _as_batch(document) if is_list else document
            threshold = _threshold(batch.get("info") or {})
            place.unit = "image"
            for place.number, image in enumerate(batch["images"], start=1):
                _add(export, image, batch, threshold)
        yield export


def _is_list_of_detections(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and first.keys() == {"file", "detections"}


def _as_batch(images: list[Fields]) -> Fields:
    """Version 6's command writes a bare list, with named categories and corners in pixels."""
    for detection in (each for image in images for each in image["detections"]):
        detection["conf"] = detection["confidence"]
        detection["pixels"] = shapes.around(shapes.paired(detection["bbox"]))
    return {"images": images, "detection_categories": {k: k for k in _CATEGORIES.values()}}


def _threshold(info: Fields) -> float:
    usual = _THRESHOLD_OF_V4 if "v4" in str(info.get("detector")) else _THRESHOLD
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    return usual if stated is None else shapes.number(stated)


def _add(export: Export, image: Fields, document: Fields, threshold: float) -> None:
    if image.get("failure") or not has_suffix(image["file"], IMAGE_SUFFIXES):
        export.left_out["of videos, or of files that the detector failed on"] += 1
        return
    size = image.get("width"), image.get("height")
    frame = export.add(Frame(image["file"], size, fields={"datetime": image.get("datetime")}))
    kinds = document["detection_categories"] or _CATEGORIES
    species = document.get("classification_categories") or {}
    for detection in image["detections"]:
        kind = kinds.get(str(detection["category"]))
        if shapes.number(detection["conf"]) < threshold or kind is None:
            export.left_out[f"of a confidence below {threshold:g}"] += 1
        elif kind in _NOT_ANIMALS:
            export.leave_out(frame, "of people or vehicles")
        else:
            likeliest = (detection.get("classifications") or [[None]])[0][0]
            fields = {"species": species.get(str(likeliest)), "kind": kind}
            box = detection.get("pixels") or shapes.as_shares(shapes.sized(detection["bbox"]))
            export.mark(frame, box, fields)
