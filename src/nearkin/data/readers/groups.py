"""From the cells of a group column to groups: times become days, and placeholders nothing."""

import re
from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category
from nearkin.data.readers.days import day_of, has_time_of_day, is_plainly_a_date, ordered_days
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.tables.cells import whole_numbers
from nearkin.data.readers.tables.column_names import DAYS, OTHER_NAMES, plain
from nearkin.wording import some_of

_NOTHING = re.compile(r"n/?a|nan|nat|null|none|unknown|_+|-+|\?+|#n/a", re.IGNORECASE)
_NO_DATE = re.compile(r"-1(\.0)?|[-0:/. TZ+]+|1970-01-01[T ]00:00:00[.0Z+:]*")
_COUNTED_DAY = re.compile(r"[1-9]\d{0,3}(\.0)?")
_ABOUT_TIME = re.compile(r"time|(?<!candi)(?<!up)date|day|epoch|unix|utc|taken|capture|^ts$|edat$")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-zA-Z]{16,}\.\w+$")
_SAMPLED = 32


def with_tidy_groups(catalog: Catalog, options: ReadOptions, remarks: Remarks) -> Catalog:
    """Its empty frames get the same groups as its records."""
    empty = catalog.empty_frames
    whole = catalog if empty is None else Catalog.concatenate([catalog, empty])
    groups = whole.groups
    if len(groups.names):
        groups = _tidied(whole, remarks.columns.get("group", "group"), options, remarks)
        if not len(groups.names):
            remarks.ignore("column", [remarks.columns.pop("group", "group")])
    if not (len(groups.names) or options.earlier_rules or options.turns_off("group")):
        groups = _copies_of_photos(whole, remarks)
    if empty is None:
        return replace(catalog, groups=groups)
    own, others = np.split(np.arange(len(whole)), [len(catalog)])
    empty = replace(empty, groups=groups.take(others))
    return replace(catalog, groups=groups.take(own), empty_frames=empty)


def _tidied(catalog: Catalog, column: str, options: ReadOptions, remarks: Remarks) -> Category:
    groups, name = catalog.groups, plain(column)
    may_be_days = name in DAYS or name not in ("group", *OTHER_NAMES["group"])
    if options.earlier_rules:
        return whole_numbers(groups.renamed(day_of) if may_be_days else groups)
    are_times = may_be_days and bool(_ABOUT_TIME.search(name)) and not name.endswith("id")
    if are_times and "group" not in options.named_columns and _is_time_of_export(catalog):
        remarks.notes.append(
            f"Every image has the same {column}, so it is not when each was taken."
        )
        return Category.blank(len(catalog))
    groups = _without_placeholders(groups, are_times, column, remarks)
    names = groups.names.tolist() if may_be_days or options.orders_days else []
    dated = names if are_times else list(filter(is_plainly_a_date, names))
    days = ordered_days(dated, column) if options.orders_days else {t: day_of(t) for t in dated}
    return whole_numbers(groups.renamed(lambda text: days.get(text, text)) if days else groups)


def _is_time_of_export(catalog: Catalog) -> bool:
    groups = catalog.groups
    if len(groups.names) > 1 or (groups.codes == MISSING).any():
        return False
    return has_time_of_day(groups[0]) and any(path != catalog.paths[0] for path in catalog.paths)


def _without_placeholders(
    groups: Category, are_times: bool, column: str, remarks: Remarks
) -> Category:
    names = groups.names.tolist()
    found = set(filter(_NOTHING.fullmatch, names))
    if are_times and not any(map(_COUNTED_DAY.fullmatch, names)):  # or day 0 is the first of them
        found.update(filter(_NO_DATE.fullmatch, names))
    if not found:
        return groups
    remarks.notes.append(f"A {column} of {some_of(sorted(found))} is read as not known.")
    return groups.without(groups.has(found))


def _copies_of_photos(catalog: Catalog, remarks: Remarks) -> Category:
    """Roboflow adds altered copies of a photo, whose names differ only after `.rf.`."""
    if not all(_ROBOFLOW_COPY.search(catalog.paths[row]) for row in catalog.spread(_SAMPLED)):
        return Category.blank(len(catalog))
    photos = Category.of(_ROBOFLOW_COPY.sub("", path) for path in catalog.paths)
    if len(photos.names) == len(set(catalog.paths)):
        return Category.blank(len(catalog))
    remarks.columns["group"] = "original photo"
    return photos
