"""Boxes in four columns, whose names say which kind they are."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from nearkin.data.boxes import box_text, parse_box
from nearkin.data.readers.tables.column_names import plain

Kind = Literal["corners", "corner and size", "centre and size"]

_PREFIX = re.compile(r"^(boundingbox|bbox|box|bb|roi)")
_CORNERS = [
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("left", "top", "right", "bottom"),
]
_ORIGINS = [("x", "y"), ("left", "top"), ("xmin", "ymin"), ("x1", "y1")]
_CENTRES = [("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery")]
_SIZES = [("w", "h"), ("width", "height")]
# Corners come first: beside them, a width and a height are the whole image's.
_KINDS: dict[Kind, Sequence[tuple[str, ...]]] = {
    "corners": _CORNERS,
    "corner and size": [(*origin, *size) for size in _SIZES for origin in _ORIGINS],
    "centre and size": [(*centre, *size) for size in _SIZES for centre in _CENTRES],
}


class BoxColumns(NamedTuple):
    """One place for a cell that holds the whole box, or four."""

    places: tuple[int, ...]
    kind: Kind = "corner and size"

    def text(self, row: list[str]) -> str:
        """The row's box as [x, y, w, h]. Raises `ValueError` for one that is not four numbers."""
        cells = [row[place].strip() for place in self.places]
        if len(cells) == 4:  # a number that has a cell to itself may have a decimal comma
            cells = [cell.replace(",", ".") for cell in cells]
        box = parse_box(" ".join(cells))
        if box is None:
            return ""
        x, y, third, fourth = box
        if self.kind == "corners":
            return box_text((x, y, third - x, fourth - y))
        if self.kind == "centre and size":
            return box_text((x - third / 2, y - fourth / 2, third, fourth))
        return box_text(box)


def find_box_columns(columns: dict[int, str]) -> BoxColumns | None:
    """Among the names of some columns, by their places."""
    names = {place: plain(name) for place, name in columns.items()}
    # A name with a prefix, such as bbox_width, comes later and so wins over a bare one.
    in_order = sorted(names, key=lambda place: bool(_PREFIX.match(names[place])))
    places = {_PREFIX.sub("", names[place]): place for place in in_order}
    for kind, spellings in _KINDS.items():
        for four in spellings:
            if all(name in places for name in four):
                return BoxColumns(tuple(places[name] for name in four), kind)
    return None
