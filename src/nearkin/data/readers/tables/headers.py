"""Which of a table's columns hold what."""

from collections.abc import Generator, Sequence

from nearkin.data.readers.options import OFF, ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.box_columns import BoxColumns, find_box_columns
from nearkin.data.readers.tables.column_names import (
    COMMON_NAMES,
    FRAME_NAMES,
    OTHER_NAMES,
    PART_FLAGS,
    TRACK_NAMES,
    plain,
)
from nearkin.errors import InputError, did_you_mean, require

Rows = Generator[tuple[int, list[str]], None, None]  # each with the number that its user would see

SEARCHED_ROWS = 50  # for the header, below any title
CORE_FIELDS = ("path", "label", "camera", "domain")


class Header:
    """A format's reader finds the header with `fits` and gives it to `adopt`, before any row.

    Attributes:
        places: the column of each field that has one, except the box.
        flags: the columns of true and false that mark a part, and that part.
        is_numbered: whether the table has no header, so that its columns are called 1, 2 …
        is_exact: whether every cell of a workbook counts as the sheet shows it, as labels do.
    """

    is_exact = False

    def __init__(self, table: str, options: ReadOptions, remarks: Remarks) -> None:
        self.table = table
        self.options = options
        self.remarks = remarks
        self.named = options.named_columns
        self.cells: list[str] = []
        self.places: dict[str, int] = {}
        self.box: BoxColumns | None = None
        self.flags: dict[int, str] = {}
        self.is_numbered = False

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row names a path column."""
        names = (*COMMON_NAMES["path"], plain(self.named.get("path", "path")))
        return any(plain(cell) in names for cell in cells)

    def may_fit(self, cells: Sequence[str]) -> bool:
        """Whether a row has a less common name for a path column."""
        return any(plain(cell) in OTHER_NAMES["path"] for cell in cells)

    def absence(self) -> InputError:
        return InputError(
            f"{self.table} has no header with a `{self.named.get('path', 'path')}` column. Start "
            "it with a row such as path,label, or name your own with --columns path=NAME."
        )

    def adopt(self, cells: list[str], **fallbacks: int) -> None:
        """`fallbacks` are the places of fields that no name points to."""
        self.cells = cells
        self.remarks.applied.add("columns")
        for field in (*CORE_FIELDS, "group", "split"):
            place = self._find(field)
            if place is None and field not in self.named:
                place = fallbacks.get(field)
            if place is not None and (field in self.named or place not in self.places.values()):
                self.places[field] = place
        if "path" not in self.places:
            raise self.absence()
        if not self._is_off("box"):
            self.box = self._find_box()
        if not self._is_off("split"):
            names = {place: plain(name) for place, name in self.unused().items()}
            self.flags = {at: PART_FLAGS[name] for at, name in names.items() if name in PART_FLAGS}

    def used(self) -> list[int]:
        return sorted({*self.places.values(), *self.flags, *(self.box.places if self.box else ())})

    def unused(self) -> dict[int, str]:
        """The names of the other columns, by their places."""
        used = self.used()
        names = enumerate(map(str.strip, self.cells))
        return {place: name for place, name in names if name and place not in used}

    def class_columns(self) -> list[int]:
        """The columns that may be one for each class, if they hold only 0 and 1."""
        may_have_them = "label" not in self.places and "label" not in self.named
        return list(self.unused()) if may_have_them and not self.is_numbered else []

    def other_columns(self) -> dict[int, str]:
        """The unused columns, if records are to keep them."""
        return self.unused() if self.options.keeps_other_columns else {}

    def wanted(self) -> list[int]:
        """Every column whose cells may be needed."""
        of_videos = (
            at for at in map(self.place_among, (FRAME_NAMES, TRACK_NAMES)) if at is not None
        )
        return sorted({*self.used(), *self.class_columns(), *self.other_columns(), *of_videos})

    def place_among(self, names: Sequence[str]) -> int | None:
        """Of the first column that has one of these plain names."""
        return next((at for at, cell in enumerate(self.cells) if plain(cell) in names), None)

    def _is_off(self, field: str) -> bool:
        return self.options.turns_off(field) and OFF not in map(plain, self.cells)

    def _find_box(self) -> BoxColumns | None:
        asked = self.named.get("box", "").split("+")
        if len(asked) == 4:
            places = tuple(map(self._place_of, asked))
            return find_box_columns({at: self.cells[at] for at in places}) or BoxColumns(places)
        place = self._find("box")
        return find_box_columns(self.unused()) if place is None else BoxColumns((place,))

    def _place_of(self, name: str) -> int:
        names = [plain(cell) for cell in self.cells]
        if plain(name) not in names:
            raise InputError(f"{self.table} has no column {name}.{did_you_mean(name, self.cells)}")
        return names.index(plain(name))

    def _find(self, field: str) -> int | None:
        if self._is_off(field):
            return None
        names = [plain(cell) for cell in self.cells]
        asked = self.named.get(field)
        # Another table of the same command may be the one with that name, if this has its own.
        if asked and (plain(asked) in names or field not in names):
            self._place_of(asked)
            return self._only(field, names, [plain(asked)])
        taken = {plain(name) for other, name in self.named.items() if other != field}
        common = [name for name in COMMON_NAMES[field] if name not in taken]
        for wanted in (common[:1], common):
            if (place := self._only(field, names, wanted)) is not None:
                return place
        if self.options.earlier_rules:
            taken.add("labelgroup")
        others = (name for name in OTHER_NAMES[field] if name in names and name not in taken)
        return next(map(names.index, others), None)

    def _only(self, field: str, names: list[str], wanted: list[str]) -> int | None:
        found = [place for place, name in enumerate(names) if name in wanted]
        require(
            len(found) <= 1,
            f"{self.table} has several columns that could be the {field}: "
            f"{', '.join(self.cells[place] for place in found)}. Name exactly one "
            f"`{field}`, or give --columns {field}=NAME.",
        )
        return found[0] if found else None
