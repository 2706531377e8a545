"""The rows that a user means by a label, a path or an id."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nearkin.errors import InputError, did_you_mean, require
from nearkin.files import PathLike
from nearkin.galleries.index import Index
from nearkin.galleries.inputs import label_text
from nearkin.galleries.rows import Integers, identity_of

_MOST_SUGGESTED = 10_000  # labels, among which a likelier one is looked for


class NotEnrolled(InputError):
    """The gallery has no such label, path or id."""


def label_counts(index: Index) -> dict[str, int]:
    """The number of images of each label, in sorted order."""
    rows = index.live_rows
    _, firsts, counts = np.unique(index.identities[rows], return_index=True, return_counts=True)
    labels = index.records["label"].take(rows[firsts]).to_pylist()
    return dict(sorted(zip(labels, counts.tolist(), strict=True)))


def rows_of_label(index: Index, label: object) -> Integers:
    """In the order of enrolling. A folder may have given a label that `label_text` would change."""
    for spell in (str, label_text):
        rows = np.flatnonzero(index.identities == identity_of(spell(label)))
        if len(rows):
            return rows[np.argsort(index.ids[rows])]
    known = label_counts(index)
    hint = did_you_mean(str(label), known) if len(known) <= _MOST_SUGGESTED else ""
    raise NotEnrolled(f"The gallery has no label {label}.{hint}")


def rows_of_paths(index: Index, paths: Sequence[PathLike]) -> Integers:
    """Each is where a file lies now, or else its path as the gallery lists it."""
    if not paths:
        return np.empty(0, np.int64)
    names = {Path(path).name for path in paths}
    by_file: dict[Path, list[int]] = {}
    by_text: dict[Path, dict[str, list[int]]] = {}
    for row, listed in enumerate(index.records["path"].to_pylist()):
        if listed and os.path.basename(listed) in names:  # noqa: PTH119
            root = index.cell("root", row)
            by_text.setdefault(Path(listed), {}).setdefault(root, []).append(row)
            if root:
                by_file.setdefault(Path(root, listed).resolve(), []).append(row)
    found = []
    for path in map(Path, paths):
        rows = by_file.get(path.resolve())
        if rows is None:
            if path not in by_text:
                raise NotEnrolled(f"The gallery has no image {path}.")
            require(
                len(by_text[path]) == 1,
                f"{path} was enrolled from each of {', '.join(by_text[path])}. Give its full path.",
            )
            (rows,) = by_text[path].values()
        found += rows
    return np.array(found, np.int64)


def rows_of_ids(index: Index, ids: Sequence[int]) -> Integers:
    for number in ids:
        if not (isinstance(number, int | np.integer) and 0 <= number < 1 << 63):
            raise NotEnrolled(f"An id is a whole number from 0; got {number!r}.")
    rows = np.flatnonzero(np.isin(index.ids, ids))
    if absent := set(ids) - set(index.ids[rows].tolist()):
        raise NotEnrolled(f"The gallery has no image with the id {min(absent)}.")
    return rows
