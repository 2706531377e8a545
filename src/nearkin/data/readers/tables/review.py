"""Checking the columns that were chosen by their names against a table's first rows."""

import re

from nearkin.data.readers.part_names import is_part, part_in_cell
from nearkin.data.readers.tables.cells import as_flag
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.readers.tables.headers import Header
from nearkin.wording import some_of

REVIEWED_ROWS = 200

_BITS = {"0", "1", "0.0", "1.0", "true", "false"}
_SHARE_WITH_ONE_CLASS = 0.8
_NUMBERS = re.compile(r"\d[\s,;]+-?[\d.]+[\s,;]+-?\d|\{.*\d")


def review_columns(header: Header, rows: list[list[str]]) -> list[int]:
    """Drop columns that only look right, and say which are used. Returns any 0/1 class columns."""
    candidates = header.class_columns()
    _review_parts(header, rows)
    _review_box(header, rows)
    classes = _class_columns(candidates, rows)
    _report(header, classes)
    return classes


def _review_parts(header: Header, rows: list[list[str]]) -> None:
    place = header.places.get("split")
    if place is not None and "split" not in header.named and plain(header.cells[place]) != "split":
        values = {row[place].strip() for row in rows} - {""}
        if not values or not all(is_part(part_in_cell(value)) for value in values):
            del header.places["split"]
    for place in list(header.flags):
        if any(as_flag(row[place]) is None for row in rows):
            del header.flags[place]


def _review_box(header: Header, rows: list[list[str]]) -> None:
    """A column that is called so may be the box that a product is stored in."""
    if header.box is None or "box" in header.named:
        return
    try:
        next(filter(None, map(header.box.text, rows)), None)
    except ValueError:
        places = header.box.places
        has_numbers = any(_NUMBERS.search(" ".join(row[at] for at in places)) for row in rows)
        is_surely_one = len(places) == 1 and plain(header.cells[places[0]]) != "box"
        if header.options.earlier_rules or not (has_numbers or is_surely_one):
            header.box = None


def _class_columns(candidates: list[int], rows: list[list[str]]) -> list[int]:
    bits = [at for at in candidates if all(row[at].strip().lower() in _BITS for row in rows)]
    with_one = sum(sum(bool(as_flag(row[at])) for at in bits) == 1 for row in rows)
    return bits if len(bits) >= 2 and rows and with_one >= _SHARE_WITH_ONE_CLASS * len(rows) else []


def _report(header: Header, classes: list[int]) -> None:
    places = {field: [place] for field, place in header.places.items()}
    places["split"] = [*places.get("split", ()), *header.flags]
    places["box"] = list(header.box.places if header.box else ())
    for field, own in places.items():
        if own:
            header.remarks.columns[field] = "+".join(header.cells[at].strip() for at in own)
    if classes:
        header.remarks.columns["label"] = "one 0/1 column a class"
    others = [name for place, name in header.unused().items() if place not in classes]
    if not header.other_columns():
        header.remarks.ignore("column", others)
    elif others:
        header.remarks.notes.append(f"Kept with each new image: {some_of(others)}.")
    may_hold_labels = others and others != ["score"]  # as `nearkin detect` writes it
    if may_hold_labels and not (classes or "label" in header.places or "label" in header.named):
        header.remarks.warnings.append(
            f"{header.table} has no `label` column, so its images are unlabelled. If one of "
            f"{some_of(others)} holds labels, give --columns label=NAME."
        )
