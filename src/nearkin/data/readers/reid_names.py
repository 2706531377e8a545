"""Identities and cameras in file names, as Market-1501 and the sets that follow it have them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category, CategoryBuilder
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.part_names import has_role, read_part_name, stage_of
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.walking import walk
from nearkin.data.storage.locations import Location, subfolders
from nearkin.wording import counted, some_of

# 0002_c1s1_000451_03.jpg and VeRi's 0002_c002_00030600_0.jpg, or MSMT17's
# 0002_013_07_0303morning_0032_0.jpg.
_NAME = re.compile(r"(-?\d+)_(?:c(\d+)(?![a-fA-F\d])|\d{3}_(\d\d)_\d{4}[a-z]+_)")
_JUNK = re.compile(r"-0*1")
_ZERO = re.compile(r"0+")
_SAMPLED_NAMES = 200
_SHARE_THAT_MUST_FIT = 0.5

FILE_NAMES = "the file names"


def with_named_cameras(catalog: Catalog, options: ReadOptions, remarks: Remarks) -> Catalog:
    """For images whose labels come from a table."""
    return _with_cameras(catalog, _read_names(catalog), options, remarks)


def with_named_identities(
    catalog: Catalog, options: ReadOptions, remarks: Remarks, folder: Location | None = None
) -> Catalog:
    """For images in a tree. Names also label them, where folders do not."""
    named = _read_names(catalog)
    catalog = _with_cameras(catalog, named, options, remarks)
    if named is None:
        return catalog
    identities = named[0]
    if not catalog.num_classes or _is_market(catalog):
        catalog = replace(catalog, labels=identities)
        remarks.columns["label"] = FILE_NAMES
        if odd := np.flatnonzero(identities.codes == MISSING).tolist():
            remarks.warnings.append(
                f"{some_of([catalog.paths[row] for row in odd])}: not named like the other images "
                "(identity, then camera), and so read as unlabelled."
            )
    catalog = _without_distractors(catalog, folder, remarks)
    junk = catalog.labels.has(filter(_JUNK.fullmatch, catalog.labels.names.tolist()))
    if not junk.any():
        return catalog
    remarks.ignored.append(f"{counted(int(junk.sum()), 'junk image')} of identity −1")
    return catalog.take(np.flatnonzero(~junk))


def _is_market(catalog: Catalog) -> bool:
    """Market-1501's own folders go by the names, whatever folders they hold."""
    return any(catalog.paths[row].startswith("bounding_box_") for row in catalog.spread(20))


def _matches(paths: Iterable[str]) -> Iterable[re.Match[str] | None]:
    return (_NAME.match(path.rpartition("/")[2]) for path in paths)


def _read_names(catalog: Catalog) -> tuple[Category, Category] | None:
    """Identities and cameras, if most names have them."""
    sample = list(_matches(catalog.paths[row] for row in catalog.spread(_SAMPLED_NAMES)))
    if sum(map(bool, sample)) <= _SHARE_THAT_MUST_FIT * len(sample):
        return None
    identities, cameras = CategoryBuilder(), CategoryBuilder()
    for match in _matches(catalog.paths):
        identities.append(match[1] if match else "")
        cameras.append(str(int(match[2] or match[3])) if match else "")
    return identities.build(), cameras.build()


def _with_cameras(
    catalog: Catalog,
    named: tuple[Category, Category] | None,
    options: ReadOptions,
    remarks: Remarks,
) -> Catalog:
    if named is None or len(catalog.cameras.names) or options.turns_off("camera"):
        return catalog
    remarks.columns["camera"] = FILE_NAMES
    return replace(catalog, cameras=named[1])


def _without_distractors(catalog: Catalog, folder: Location | None, remarks: Remarks) -> Catalog:
    """Identity 0 is many strangers where only the gallery has it, and one individual elsewhere."""
    zero = catalog.labels.has(filter(_ZERO.fullmatch, catalog.labels.names.tolist()))
    if not zero.any():
        return catalog
    parts = catalog.parts.names.tolist()
    if parts:
        others = [part for part in parts if not _is_searched(part)]
        has_queries = any(has_role(part, "query") for part in parts)
        is_gallery_alone = has_queries and not (zero & catalog.parts.has(others)).any()
    else:
        is_gallery_alone = isinstance(folder, Path) and _siblings_lack_zero(folder.resolve())
    if not is_gallery_alone:
        return catalog
    remarks.notes.append(
        f"Identity 0 is in the gallery alone, so its {counted(int(zero.sum()), 'image')} are "
        "distractors, with no label."
    )
    return replace(catalog, labels=catalog.labels.without(zero))


def _is_searched(part: str) -> bool:
    return not has_role(part, "query") and (has_role(part, "gallery") or stage_of(part) == "test")


def _siblings_lack_zero(folder: Path) -> bool:
    """For a gallery folder that was given by itself."""
    parts = {name: read_part_name(name).part for name in subfolders(folder.parent)}
    others = [name for name, part in parts.items() if part and not _is_searched(part)]
    if not _is_searched(parts.get(folder.name, "")) or not others:
        return False
    names = (name for other in others for _, names in walk(folder.parent / other) for name in names)
    return not any(match and _ZERO.fullmatch(match[1]) for match in _matches(names))
