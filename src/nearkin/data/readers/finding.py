"""Finding the images that a table names: as written, below another folder, or by name."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import Category, TextColumn
from nearkin.data.readers.by_name import find_by_name, preferred_for
from nearkin.data.readers.named_files import names_a_file
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import is_litter
from nearkin.data.storage.locations import Location, subfolders
from nearkin.errors import InputError
from nearkin.wording import some_of

_SAMPLED_ROWS = 32
_MOST_FOLDERS_TRIED = 200


class Found(NamedTuple):
    """Paths from a folder. They are the table's own if one folder holds them all."""

    root: Location
    paths: TextColumn


def find_images(
    folder: Location,
    paths: TextColumn,
    parts: Category,
    images: Location | None,
    remarks: Remarks,
) -> Found:
    """`folder` is the table's. A path that is found nowhere stays as it is, to be skipped later."""
    sample = _sample(paths, np.arange(len(paths)))
    missing = [path for path in sample if not names_a_file(folder, path)]
    if not missing:
        return Found(folder, paths)
    # Where other paths are right as written, a file of the same name elsewhere is another image.
    some_are_right = len(missing) < len(sample)
    if some_are_right and images is None and all("/" in path for path in missing):
        return Found(folder, paths)
    root = folder if images is None else images
    if not some_are_right and (found := _below_a_folder(root, paths, parts, remarks)):
        return found
    by_name = find_by_name(folder, root, paths, parts, remarks, some_are_right)
    return Found(root, paths if by_name is None else by_name)


def _sample(paths: TextColumn, rows: NDArray[np.int64]) -> list[str]:
    places = np.linspace(0, len(rows) - 1, min(_SAMPLED_ROWS, len(rows))).astype(int)
    return [paths[row] for row in rows[places]]


def _below_a_folder(
    root: Location, paths: TextColumn, parts: Category, remarks: Remarks
) -> Found | None:
    """Each part may have a folder of its own."""
    prefixes = {}
    for part in ["", *parts.names.tolist()[:_MOST_FOLDERS_TRIED]]:
        rows = np.flatnonzero(parts.has([part]))
        if len(rows):
            prefix = _folder_holding(root, _sample(paths, rows), part)
            if prefix is None:
                return None
            prefixes[part] = prefix
    folders = sorted(set(prefixes.values()))
    remarks.notes.append(f"The images are in {some_of([f'{root / each}/' for each in folders])}.")
    if len(folders) == 1:
        return Found(root / folders[0], paths)
    joined = (prefixes.get(parts[row], "") + path for row, path in enumerate(paths))
    return Found(root, TextColumn.of(joined))


def _folder_holding(root: Location, sample: Sequence[str], part: str) -> str | None:
    """The folder that has most of a sample: `root`, one in it, or the one above it."""
    inside = [f"{name}/" for name in subfolders(root) if not is_litter(name)]
    for prefixes in ([""], inside[:_MOST_FOLDERS_TRIED], ["../"]):
        held = {prefix: _held(root / prefix, sample) for prefix in prefixes}
        most = max(map(len, held.values()), default=0)
        elsewhere = {path for paths in held.values() if len(paths) < most for path in paths}
        best = [prefix for prefix, paths in held.items() if len(paths) == most]
        if most < 0.9 * len(sample) or not elsewhere <= set(held[best[0]]):
            continue
        best = preferred_for(part, best)
        if len(best) > 1:
            first, second = (root / posixpath.join(p, held[p][0]) for p in best[:2])
            raise InputError(
                f"{held[best[0]][0]} could be {first} or {second}. Give --images the right "
                "folder, or put the folder in the table's paths."
            )
        return best[0]
    return None


def _held(folder: Location, sample: Sequence[str]) -> list[str]:
    if not any(names_a_file(folder, path) for path in sample[:: max(1, len(sample) // 4)]):
        return []
    return [path for path in sample if names_a_file(folder, path)]
