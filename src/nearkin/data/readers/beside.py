"""Labels from the tables that lie beside a folder's images, where it is clear which are meant."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category, TextColumn
from nearkin.data.readers.file_parts import with_outer_parts
from nearkin.data.readers.finding import Found
from nearkin.data.readers.layouts import Layout
from nearkin.data.readers.listed import read_table
from nearkin.data.readers.named_files import names_a_file
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import join_parts, read_part_name
from nearkin.data.readers.remarks import NotUnderstood, Remarks
from nearkin.data.readers.suffixes import stem_of
from nearkin.data.readers.tables import table_records
from nearkin.data.readers.tables.headers import Header
from nearkin.data.storage.locations import Location
from nearkin.errors import InputError
from nearkin.wording import counted, some_of

_CLEAR_NAME = re.compile(r"_?(metadata|labels|classes|annotations)(\.coco)?", re.IGNORECASE)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+")
_MOST_FOLDERS_DEEP = 2
_MOST_TABLES_TRIED = 1000
_MOST_TABLES_OPENED = 10


def read_tables_beside(
    root: Location, tables: Sequence[str], loose: Catalog, options: ReadOptions, remarks: Remarks
) -> Catalog | None:
    """The rows of one table for each part, and then the `loose` images that none of them lists."""
    parts = _candidates(tables, loose)
    usable: dict[str, tuple[Catalog, Remarks]] = {}
    faults = []
    for table in parts if len(parts) <= _MOST_TABLES_TRIED else ():
        own = Remarks()
        try:
            usable[table] = _read_one(root, table, parts[table], options, own), own
        except InputError as error:
            may_be_notes = loose.num_classes > 1 and table.endswith(".txt")
            if isinstance(error, NotUnderstood) and not (may_be_notes or options.earlier_rules):
                raise
            faults.append(str(error))
    if not _are_clear({table: parts[table] for table in usable}):
        faults = [
            f"Any of {some_of(usable)} could label them. {_how_to_use(root / next(iter(usable)))}"
        ]
        usable = {}
    remarks.ignore("table", [table for table in tables if table not in usable])
    if not usable:
        if not faults:
            _suggest_a_table(root, tables, loose, options, remarks)
        remarks.warnings += [f"A table beside the images is not used. {fault}" for fault in faults]
        return None
    for _, own in usable.values():
        remarks.include(own)
    remarks.notes.append(f"The labels are from {some_of(usable)}.")
    listed = Catalog.concatenate([catalog for catalog, _ in usable.values()])
    return replace(_with_unlisted(listed, loose, remarks), root=root)


def _how_to_use(table: Location) -> str:
    return f"To use a table, give it as DATA, as in `nearkin train {table}`."


def _suggest_a_table(
    root: Location, tables: Sequence[str], loose: Catalog, options: ReadOptions, remarks: Remarks
) -> None:
    """Name a table that lists images, though its name does not say that it is the one."""
    for table in sorted(tables, key=lambda path: path.count("/"))[:_MOST_TABLES_OPENED]:
        records = table_records(root / table, Header(table, options, Remarks()))
        with suppress(InputError), closing(records):
            if next(records, None) is not None:
                # Without it there is nothing to learn from, or one class called "images".
                said = remarks.warnings if loose.num_classes < 2 else remarks.notes
                said.append(f"{table} lists images, and is not used. {_how_to_use(root / table)}")
                return


def _candidates(tables: Sequence[str], loose: Catalog) -> dict[str, str]:
    """The tables whose names say that they label the images, with the part of each."""
    near = [table for table in tables if table.count("/") <= _MOST_FOLDERS_DEEP]
    folders = {table: table[: table.rfind("/") + 1] for table in near}
    layout = Layout(Counter(folders.values()))
    has_parts = len(loose.parts.names) or not len(loose)
    parts = {}
    for table in near:
        named = read_part_name(stem_of(table)).part
        is_of_one_image = stem_of(table)[-1:].isdigit() and len(near) > len(loose) / 2 > 10
        if (named and not is_of_one_image) or _CLEAR_NAME.fullmatch(stem_of(table)):
            parts[table] = join_parts(named, layout.part_of(folders[table]) if has_parts else "")
    return parts


def _are_clear(parts: dict[str, str]) -> bool:
    """Whether no two tables, other than the shards of one, could be about the same images."""
    whole = {_SHARD_NUMBER.sub("", table): part for table, part in parts.items()}
    return len(whole) <= 1 or (all(whole.values()) and len(set(whole.values())) == len(whole))


def _read_one(
    root: Location, table: str, part: str, options: ReadOptions, remarks: Remarks
) -> Catalog:
    catalog, found = read_table(root / table, options, remarks)
    if not catalog.num_classes:
        raise InputError(remarks.warnings[0] if remarks.warnings else f"{table} has no labels.")
    if not any(names_a_file(found.root, found.paths[row]) for row in catalog.spread(32)):
        raise InputError(f"The images of {root / table} were not found. Give --images DIR.")
    catalog = with_outer_parts(catalog, Category.repeated(part, len(catalog)))
    return replace(catalog, paths=_paths_from(root, found))


def _paths_from(root: Location, found: Found) -> TextColumn:
    prefix = os.path.relpath(str(found.root), str(root))
    return TextColumn.of(
        path if "://" in path else os.path.normpath(os.path.join(prefix, path))  # noqa: PTH118
        for path in found.paths
    )


def _with_unlisted(listed: Catalog, loose: Catalog, remarks: Remarks) -> Catalog:
    """Images that no table lists keep their folder's part, and its label in a part of their own."""
    known = {path: row for row, path in enumerate(listed.paths)}
    rows = np.array([known.get(path, -1) for path in loose.paths], np.int64)
    if not len(listed.parts.names) and len(loose.parts.names):
        own = {path: row for row, path in enumerate(loose.paths)}
        parts = (loose.parts[own[path]] if path in own else "" for path in listed.paths)
        listed = replace(listed, parts=Category.of(parts))
    others = loose.take(np.flatnonzero(rows < 0))
    new_parts = set(others.parts.names.tolist()) - set(listed.parts.names.tolist())
    in_new_part = others.parts.has(new_parts if len(listed.parts.names) else ())
    if left_out := int((~in_new_part).sum()):
        first = others.paths[int(np.argmin(in_new_part))]
        remarks.warnings.append(
            f"Left out {counted(left_out, 'image')} that no table lists, such as {first}."
        )
    if not in_new_part.any():
        return listed
    return Catalog.concatenate([listed, others.take(np.flatnonzero(in_new_part))])
