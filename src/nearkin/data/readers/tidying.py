"""What is done to every form of DATA once it has been read."""

import re
from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog, Grouping
from nearkin.data.columns import Category
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import is_part
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.column_names import plain
from nearkin.data.skipped import Skipped
from nearkin.wording import counted, some_of

UNKNOWN_LABELS = ("unknown", "new_whale", "new_individual")

_WHOLE_NUMBER = re.compile(r"-?\d+(\.0)?")


def tidied(catalog: Catalog, name: str, options: ReadOptions, remarks: Remarks) -> Catalog:
    _warn_of_unused_flags(name, options, remarks)
    if "columns" in remarks.applied:
        catalog = replace(
            catalog,
            labels=_whole_numbers(catalog.labels),
            cameras=_whole_numbers(catalog.cameras),
            domains=_whole_numbers(catalog.domains),
            groups=_whole_numbers(catalog.groups),
        )
    blank = Category.blank(len(catalog))
    if options.turns_off("label") and "none" not in remarks.columns.values():
        catalog = replace(catalog, labels=blank)
    parts = catalog.parts.names.tolist()
    if options.turns_off("split") or (parts and not any(map(is_part, parts))):
        if column := remarks.columns.pop("split", ""):
            remarks.ignored.append(f"the column {column}, as {some_of(parts)} name no parts")
        catalog = replace(catalog, parts=blank)
    if catalog.boxes is not None and (catalog.boxes.max(1) <= 1).any():
        remarks.notes.append("A box with no number above 1 is read as shares of the image's sides.")
    column = remarks.columns.get("group", "")
    return replace(
        _without_unknown_labels(catalog, options, remarks),
        group_column=column,
        grouping=_grouping(column, options),
        skipped=Skipped(len(catalog)),
    )


def _whole_numbers(column: Category) -> Category:
    """One empty cell makes pandas write a column of whole numbers as 1.0, 2.0 …"""
    if not np.strings.endswith(column.names, ".0").any():
        return column
    if not all(map(_WHOLE_NUMBER.fullmatch, column.names.tolist())):
        return column
    return column.renamed(lambda name: name.removesuffix(".0"))


def _without_unknown_labels(catalog: Catalog, options: ReadOptions, remarks: Remarks) -> Catalog:
    unknown = UNKNOWN_LABELS if options.unknown_labels is None else options.unknown_labels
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
