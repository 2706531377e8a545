"""Label Studio's own exports: JSON, JSON-MIN and CSV. Their shapes are in per cent."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from nearkin.data.boxes import Box
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import CATEGORY, Export, Fields, Frame, understanding
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix

_FORMAT = "Label Studio's export"
_ANSWERS = ("choices", "text", "number", "taxonomy", "rating", "datetime")
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
_OWN_COLUMNS = {"id", "annotator", "annotation_id", "lead_time"}
_REGIONS_IN_A_CELL = re.compile(r'""(\w+labels|original_width)"":')


def read_label_studio(tree: Tree) -> Iterator[Export]:
    for name, tasks in tree.documents.items():
        first = tasks[:100] if isinstance(tasks, list) else []
        if first and all(isinstance(task, dict) for task in first):
            if "data" in tasks[0] and tasks[0].keys() & {"annotations", "completions"}:
                yield _read(tree, name, map(_of_full, tasks))
            elif any(task.keys() >= _OWN_COLUMNS or _regions(task) for task in first):
                yield _read(tree, name, _latest(tasks))
    for name in tree.singles(".csv", ".tsv"):
        has_regions = _REGIONS_IN_A_CELL.search(tree.start(name))
        if tree.mentions(name, *(["annotator"] if has_regions else _OWN_COLUMNS)):
            rows = (row for _, row in tree.rows(name, "id", "image", *_BOOKKEEPING))
            yield _read(tree, name, _latest({k: _value(v) for k, v in r.items()} for r in rows))


def _read(tree: Tree, name: str, tasks: Iterable[Fields | None]) -> Export:
    """From tasks in the short form, with each control's answer under its name."""
    export = Export(_FORMAT, [name], usual_folders(tree, name))
    with understanding(tree.root / name, _FORMAT) as place:
        for number, task in enumerate(tasks, start=1):
            place.unit, place.number = "task", number
            if task is None:
                export.left_out["that were skipped or never made"] += 1
            else:
                _add(export, task, tree.options.named_columns.get("path", "image"))
            place.number = number + 1  # the next task is converted before the loop gets it
    return export


def _add(export: Export, task: Fields, image_key: str) -> None:
    keys = [image_key, *(key for key in task if has_suffix(_path(task[key]), IMAGE_SUFFIXES))]
    key = next((key for key in keys if task.get(key)), None)
    if key is None:
        raise ValueError("it names no image. For a video, export the frames instead")
    regions = _regions(task)
    others = (k for k in task if k not in (key, *_BOOKKEEPING) and not _regions({k: task[k]}))
    frame = export.add(Frame(_path(task[key]), fields={k: _single(task[k]) for k in others}))
    for region in regions:
        frame.size = region.get("original_width"), region.get("original_height")
        if (box := _box(region)) is None:
            export.leave_out(frame, "of points or brush strokes")
            continue
        labels = next((region[key] for key in region if key.endswith("labels")), None)
        export.mark(frame, box, {CATEGORY: _single(labels), **region.get("answers", {})})
    choice = frame.fields.get("choice") or frame.fields.get("label")
    if not regions and choice:
        export.mark(frame, None, {CATEGORY: choice})


def _of_full(task: Fields) -> Fields | None:
    """The ground truth if one is marked, or else the latest annotation."""
    made = [a for a in task.get("annotations") or task.get("completions") or () if not _is_skip(a)]
    if not made:
        return None
    results = max(reversed(made), key=lambda each: bool(each.get("ground_truth")))["result"]
    short = dict(task["data"])
    regions: dict[object, Fields] = {}
    for number, result in enumerate(each for each in results if "value" in each):
        value = result["value"]
        answer = next((_single(value[key]) for key in _ANSWERS if key in value), None)
        if not _is_region(value):
            short[result["from_name"]] = answer
            if "choices" in value or "taxonomy" in value:
                short.setdefault("choice", answer)
            continue
        # Each control that says something about a region repeats it, under the same id.
        region = regions.setdefault(result.get("id", number), {"answers": {}})
        region |= value | {key: result[key] for key in result if key.startswith("original_")}
        if answer is not None:
            region["answers"][result["from_name"]] = answer
    return short | ({"regions": list(regions.values())} if regions else {})


def _is_skip(annotation: Fields) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _latest(tasks: Iterable[Fields]) -> Iterator[Fields | None]:
    """The short forms have a row for each annotator of a task."""
    last = {task.get("id", -number): task for number, task in enumerate(tasks)}
    for task in last.values():
        is_unmade = "annotation_id" in task and task["annotation_id"] in ("", None)
        yield None if is_unmade else _with_answers(task)


def _with_answers(task: Fields) -> Fields:
    """The short forms list a control's answers apart, in the order of the regions."""
    regions = _regions(task)
    for key, values in task.items():
        is_list = isinstance(values, list) and not _regions({key: values})
        if is_list and len(values) == len(regions):
            for region, value in zip(regions, values, strict=True):
                region.setdefault("answers", {})[key] = _single(value)
    return task


def _regions(task: Fields) -> list[Fields]:
    lists = (value for value in task.values() if isinstance(value, list))
    return [each for value in lists for each in value if _is_region(each)]


def _is_region(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() & {"x", "points", "rle", "sequence"}:
        return False
    return any(
        key.endswith("labels") or key in ("original_width", "rotation", "points") for key in value
    )


def _box(region: Fields) -> Box | None:
    if "sequence" in region:
        raise ValueError("it has a track in a video, and frames are needed")
    if "points" in region:
        return shapes.as_shares(shapes.around(region["points"]), 100, 100)
    if "height" not in region and "radiusX" not in region and "rectanglelabels" not in region:
        return None
    degrees = shapes.number(region.get("rotation") or 0)
    # A turn keeps lengths in pixels, and not in per cent.
    width, height = (
        shapes.number(region[f"original_{side}"]) if degrees else 100
        for side in ("width", "height")
    )
    sides = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    x, w = (shapes.number(region[key]) * width / 100 for key in ("x", sides[0]))
    y, h = (shapes.number(region[key]) * height / 100 for key in ("y", sides[1]))
    if "radiusX" in region:
        return shapes.as_shares(shapes.ellipse(x, y, w, h, degrees), width, height)
    upright = shapes.around([(x, y), (x + w, y + h)])
    return shapes.as_shares(shapes.turned(upright, degrees, (x, y)), width, height)


def _path(value: Any) -> str:
    """From an upload's address, a local file's, or a URL."""
    if not isinstance(value, str) or not re.match(r"/data/|\w+://", value):
        return value if isinstance(value, str) else ""
    address = urlsplit(value)
    if address.path.startswith("/data/upload/"):  # Label Studio's own store
        return unquote(address.path).rpartition("/")[2]
    return parse_qs(address.query).get("d", [unquote(address.path)])[0].lstrip("/")


def _value(cell: str) -> Any:
    return json.loads(cell) if cell.startswith(("[{", '["', '{"')) else cell


def _single(value: Any) -> Any:
    """The one answer in ["a"], [["a"]] or {"choices": ["a"]}."""
    while isinstance(value, list | dict) and len(value) == 1:
        (value,) = value.values() if isinstance(value, dict) else value
    return None if value == [] else value
