"""The data of runs that earlier releases started, which read some layouts wrongly."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.readers import Data, is_path, read_listing, read_listings
from nearkin.data.readers.first_release import read_as_first_release
from nearkin.data.readers.options import ReadOptions
from nearkin.errors import InputError, require
from nearkin.progress import log, quietly

MAY_BE_MISREAD = (
    " If nothing has changed, the earlier release that started this run read this data wrongly."
)


def read_old_run(
    data: Sequence[Data], options: ReadOptions, validate: Data | None
) -> list[Catalog]:
    """The records that the run started with, and a warning if they are now read otherwise."""
    require(
        all(map(is_path, data)) and (validate is None or is_path(validate)),
        "This run started on files. Give the same paths to resume, or a new --out for a new run.",
    )
    as_then = replace(options, earlier_rules=True)
    try:
        old = [read_as_first_release(list(map(Path, data)), "train", as_then)]
        if validate is not None:
            old.append(read_as_first_release([Path(validate)], "gallery", as_then))
    except InputError as error:
        raise InputError(f"{error}{MAY_BE_MISREAD}") from error
    faults = []
    try:
        new = [Catalog.combine([each.select("train") for each in read_listings(data, options)])]
        if validate is not None:
            new.append(read_listing(validate, options, "validate").select("val"))
            if not set(new[1].paths) & set(old[1].paths) and len(new[1].parts.names):
                faults.append("it validates on the test part")
        faults += [fault for pair in zip(old, new, strict=True) for fault in _faults(*pair)]
    except InputError as error:
        faults = [f"it is now refused ({error})"]
    _warn_of(faults)
    return old


def read_as_begun(
    read: Callable[[ReadOptions], list[Catalog]],
    options: ReadOptions,
    count_changes: Callable[[list[Catalog]], int],
) -> list[Catalog]:
    """By today's rules or the earlier ones, whichever is nearer to how a run began. Collective.

    A run's fingerprint does not say which rules it was taken by, so both are tried.
    """
    new: list[Catalog] | InputError
    try:
        new = read(options)
        if not (changes := count_changes(new)):
            return new
    except InputError as error:
        new, changes = error, 1
    with suppress(InputError):
        with quietly():
            old = read(replace(options, earlier_rules=True))
        if count_changes(old) < changes:
            if isinstance(new, InputError):
                _warn_of([f"it is now refused ({new})"])
            else:
                _warn_of(
                    [fault for pair in zip(old, new, strict=False) for fault in _faults(*pair)]
                )
            return old
    if isinstance(new, InputError):
        raise new
    return new


def _warn_of(faults: list[str]) -> None:
    if faults:
        log.warning(
            "The earlier release that started this run read its data wrongly: "
            f"{'; '.join(dict.fromkeys(faults))}. The run goes on as it began. Give a new --out to "
            "train on the data as it is now read."
        )


def _faults(old: Catalog, new: Catalog) -> list[str]:
    if len(old) != len(new) or old.num_classes != new.num_classes:
        return [
            f"as {len(old):,} images of {old.num_classes:,} classes, where there are {len(new):,} "
            f"of {new.num_classes:,}"
        ]
    faults = []
    if not np.array_equal(np.sort(old.labels.counts()), np.sort(new.labels.counts())):
        faults.append("with other labels")
    if new.num_boxes > old.num_boxes:
        faults.append("without its boxes")
    if len(new.cameras.names) > len(old.cameras.names):
        faults.append("without its cameras")
    if new.grouping == "named" and not len(old.groups.names):
        faults.append("without its groups")
    elif 0 < len(old.groups.names) != len(new.groups.names):
        faults.append("with other groups")
    return faults
