"""What is done to every form of DATA once it has been read."""

from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog, Grouping
from nearkin.data.columns import Category
from nearkin.data.readers.groups import with_tidy_groups
from nearkin.data.readers.mistyped import doubts_about
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import is_part
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.cells import whole_numbers
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.skipped import Skipped
from nearkin.wording import counted, some_of

UNKNOWN_LABELS = ("unknown", "new_whale", "new_individual")


def tidied(catalog: Catalog, name: str, options: ReadOptions, remarks: Remarks) -> Catalog:
    _warn_of_unused_flags(name, options, remarks)
    if "columns" in remarks.applied:
        catalog = replace(
            catalog,
            labels=whole_numbers(catalog.labels),
            cameras=whole_numbers(catalog.cameras),
            domains=whole_numbers(catalog.domains),
        )
        remarks.warnings += doubts_about(catalog.labels)
    catalog = with_tidy_groups(catalog, options, remarks)
    blank = Category.blank(len(catalog))
    if options.turns_off("label") and "none" not in remarks.columns.values():
        catalog = replace(catalog, labels=blank)
    parts = catalog.parts.names.tolist()
    if options.turns_off("split") or (parts and not any(map(is_part, parts))):
        if column := remarks.columns.pop("split", ""):
            remarks.ignored.append(f"the column {column}, as {some_of(parts)} name no parts")
        catalog = replace(catalog, parts=blank)
    if "box" in remarks.columns and catalog.boxes is not None and (catalog.boxes.max(1) <= 1).any():
        remarks.notes.append("A box with no number above 1 is read as shares of the image's sides.")
    column = remarks.columns.get("group", "")
    return replace(
        _without_unknown_labels(catalog, options, remarks),
        group_column=column,
        grouping=_grouping(column, options),
        skipped=Skipped(len(catalog)),
    )


def _without_unknown_labels(catalog: Catalog, options: ReadOptions, remarks: Remarks) -> Catalog:
    unknown = options.unknown_labels
    if unknown is None:
        unknown = _usual_unknown_labels(catalog, options, remarks)
    names = catalog.labels.names
    spellings = (spell(name) for name in unknown for spell in (str, str.title, str.upper))
    found = [name for name in dict.fromkeys(spellings) if (names == name).any()]
    if not found:
        return catalog
    rows = catalog.labels.has(found)
    remarks.notes.append(
        f"{some_of(found)} means not identified, which leaves {counted(int(rows.sum()), 'image')} "
        "unlabelled. --unknown-labels changes that."
    )
    return replace(catalog, labels=catalog.labels.without(rows))


def _usual_unknown_labels(
    catalog: Catalog, options: ReadOptions, remarks: Remarks
) -> tuple[str, ...]:
    """`empty` is one only in a column that looks like a camera trap's, where it has no box."""
    if options.earlier_rules:
        return UNKNOWN_LABELS
    is_column = remarks.columns.get("label", "folder") != "folder"
    if catalog.boxes is None:
        is_of_a_trap = len(catalog.cameras.names) > 0 or len(catalog.groups.names) > 0
    else:
        rows = catalog.labels.has(["empty", "Empty", "EMPTY"])
        is_of_a_trap = bool(np.isnan(catalog.boxes[rows, 0]).all())
    return (*UNKNOWN_LABELS, "____", *(["empty"] if is_column and is_of_a_trap else []))


def _grouping(column: str, options: ReadOptions) -> Grouping:
    if not column:
        return "off" if options.turns_off("group") else "absent"
    return "named" if "group" in options.named_columns or plain(column) == "group" else "found"


def _warn_of_unused_flags(name: str, options: ReadOptions, remarks: Remarks) -> None:
    named = options.named_columns
    given = {
        "columns": ",".join(f"{f}={named[f]}" for f in named if not options.turns_off(f)),
        "images": options.images,
        "encoding": options.encoding,
    }
    lacks = {"columns": "table", "images": "table of paths", "encoding": "table of text"}
    for flag, value in given.items():
        if value and flag not in remarks.applied:
            remarks.warnings.append(
                f"--{flag} {value} does not apply to {name}, where no {lacks[flag]} was read."
            )
