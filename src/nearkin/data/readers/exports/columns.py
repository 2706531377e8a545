"""An export's fields as the columns of a table, so that --columns works on it as on any other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nearkin.data.boxes import box_text
from nearkin.data.catalog import Record
from nearkin.data.readers.exports.annotations import CATEGORY, TRACK, Frame, Mark, with_progress
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.cells import as_text
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header, Rows
from nearkin.data.readers.tables.records import records_in

FOLDER = "folder"

_OWN_NAMES = ("name", "id")
_TRACKS = (TRACK, "track", "instance_id")
_UNSAID = (FOLDER, "category_id")
_SYNONYMS = {"track": TRACK, "label": CATEGORY}


class Columns(Header):
    """Where no field has a label's name, the first of a name, a track and a category that varies.

    Failing those, `folders_may_label` lets the images' folders do it.
    """

    def __init__(
        self,
        name: str,
        marks: Sequence[Mark],
        options: ReadOptions,
        remarks: Remarks,
        folders_may_label: bool,
    ) -> None:
        self._marks = marks
        keys = _filled_keys(marks)
        named = {
            field: column if column in keys else _SYNONYMS.get(column, column)
            for field, column in options.named_columns.items()
            if field != "path" and (field, column) != ("box", "bbox")
        }
        entries = tuple(f"{field}={column}" for field, column in named.items())
        super().__init__(name, replace(options, columns=entries), remarks)
        self.track = next((key for key in _TRACKS if key in keys and self._is_track(key)), None)
        label = self._label_key(keys, folders_may_label)
        fallbacks = {"label": label, "camera": "location", "group": self.track}
        cells = ["path", *keys]
        self.adopt(cells, **{field: cells.index(k) for field, k in fallbacks.items() if k in keys})

    def class_columns(self) -> list[int]:
        return []  # `occluded` and `difficult` are no classes

    def unused(self) -> dict[int, str]:
        return {at: name for at, name in super().unused().items() if name not in _UNSAID}

    def records(self, empty_frames: Sequence[Frame]) -> Iterator[Record]:
        """One for each mark, and then one for each empty frame."""
        marks = [*self._marks, *(Mark(frame, None, {}) for frame in empty_frames)]
        has_own_boxes = "box" not in self.named
        for mark, record in zip(marks, records_in(self, self._rows(marks)), strict=True):
            _, label, camera, domain, group, box, part, others = record
            box = box_text(mark.box) if has_own_boxes else box
            part = part or mark.frame.part
            yield Record(mark.frame.path, label, camera, domain, group, box, part, others)

    def _rows(self, marks: Sequence[Mark]) -> Rows:
        wanted = [(place, self.cells[place]) for place in self.wanted() if place]
        for number, mark in enumerate(with_progress("Listing boxes", marks), start=1):
            row = ["frame"] + [""] * (len(self.cells) - 1)
            for place, key in wanted:
                row[place] = _cell(mark, key)
            yield number, row

    def _find(self, field: str) -> int | None:
        if field == "box" and field not in self.named:
            return None
        place = super()._find(field)
        if place is None or field in self.named:
            return place
        joins_shapes = self.cells[place] == "group_id" and "group_id" in self._marks[0].fields
        return None if joins_shapes else place  # of one frame, so it is no group of photos

    def _label_key(self, keys: list[str], folders_may_label: bool) -> str | None:
        candidates = [key for name in _OWN_NAMES for key in keys if plain(key) == name]
        if self.track is not None:
            is_named = self._is_one_to_one(self.track, CATEGORY)
            candidates += [CATEGORY, self.track] if is_named else [self.track]
        candidates += [CATEGORY, FOLDER] if folders_may_label else [CATEGORY]
        return next(filter(self.varies, candidates), self.track)

    def varies(self, key: str) -> bool:
        first = _cell(self._marks[0], key)
        return any(_cell(mark, key) != first for mark in self._marks)

    def _is_track(self, key: str) -> bool:
        """Whether most marks are followed over frames. CVAT writes a lone shape as a track too."""
        lengths = Counter(filter(None, (_cell(mark, key) for mark in self._marks)))
        followed = sum(length for length in lengths.values() if length > 1)
        return 2 * followed >= len(self._marks) or (followed > 0 and not self.varies(CATEGORY))

    def _is_one_to_one(self, first: str, second: str) -> bool:
        pairs = {(_cell(mark, first), _cell(mark, second)) for mark in self._marks}
        return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _filled_keys(marks: Sequence[Mark]) -> list[str]:
    keys: dict[str, None] = {}
    frames = dict.fromkeys(mark.frame for mark in marks)
    for fields in (*(frame.fields for frame in frames), *(mark.fields for mark in marks)):
        for key in fields.keys() - keys.keys():
            if fields[key] not in (None, ""):
                keys[key] = None
    return sorted(key for key in keys if plain(key) != "path")


def _cell(mark: Mark, key: str) -> str:
    value = mark.fields.get(key)
    text = as_text(mark.frame.fields.get(key) if value is None else value)
    if key not in _TRACKS or not text:
        return text
    if text == "-1":  # a box that belongs to no track
        return ""
    return f"{mark.frame.video}/{text}" if mark.frame.video else text
