"""Camtrap DP: a table of media, joined with a table of what was observed in them."""

from collections.abc import Iterator

from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import CATEGORY, Export, Frame, understanding
from nearkin.data.readers.exports.locating import usual_folders
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.suffixes import folder_of, has_suffix

_FORMAT = "Camtrap DP"
_PACKAGE, _MEDIA, _OBSERVATIONS = "datapackage.json", "media.csv", "observations.csv"
_SIDES = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
_OF_MEDIA = ("mediaID", "filePath", "fileName", "deploymentID")
_OF_OBSERVATIONS = (
    *("observationID", "mediaID", "eventID", "observationType"),
    *("individualID", "scientificName", *_SIDES),
)


def read_camtrap_dp(tree: Tree) -> Iterator[Export]:
    if not tree.offered(_PACKAGE, _OBSERVATIONS, _MEDIA):
        return
    for media in _tables(tree, _MEDIA):
        if not tree.mentions(media, "mediaID", "filePath"):
            continue
        export = Export(_FORMAT, [media], usual_folders(tree, media))
        with understanding(tree.root / media, _FORMAT):
            frames = {row["mediaID"]: _frame(row) for _, row in tree.rows(media, *_OF_MEDIA)}
        beside = (
            each for each in _tables(tree, _OBSERVATIONS) if folder_of(each) == folder_of(media)
        )
        if tree.given == media or (seen := next(beside, None)) is None:
            for frame in frames.values():
                export.mark(export.add(frame), None, {})
        else:
            export.files = [seen, media, tree.beside(media, _PACKAGE)]
            with understanding(tree.root / seen, _FORMAT) as place:
                place.unit = "line"
                for place.number, row in tree.rows(seen, *_OF_OBSERVATIONS):
                    _observe(export, frames, row)
            export.frames = list(dict.fromkeys(export.frames))
        yield export


def _tables(tree: Tree, name: str) -> list[str]:
    if not tree.given:
        return tree.files(name)
    own = tree.given if has_suffix(tree.given, (name,)) else tree.beside(tree.given, name)
    return [own] if tree.has(own) else []


def _frame(row: dict[str, str]) -> Frame:
    path, name = row.pop("filePath"), row.pop("fileName", "")
    fields = row | {"camera": row.get("deploymentID")}
    return Frame(name if name and "://" in path else path, fields=fields)


def _observe(export: Export, frames: dict[str, Frame], row: dict[str, str]) -> None:
    if not row.get("mediaID"):
        export.left_out["of whole events, which name no image"] += 1
        return
    if row["mediaID"] not in frames:
        raise ValueError(f"the table of media has no {row['mediaID']}")
    frame = export.add(frames[row["mediaID"]])
    frame.fields["sequence"] = row.get("eventID")
    kind = row.get("observationType") or "animal"
    if kind == "animal":
        sides = [row.get(side) for side in _SIDES]
        box = shapes.as_shares(shapes.sized(sides)) if any(sides) else None
        fields = {"individual": row.get("individualID"), CATEGORY: row.get("scientificName")}
        export.mark(frame, box, fields)
    elif kind != "blank":
        export.leave_out(frame, "of anything but animals")
