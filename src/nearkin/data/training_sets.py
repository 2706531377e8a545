"""The readable images that a run trains and validates on, and whether they have changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.fingerprint import UNREADABLE, fingerprint, is_readable, sign_files
from nearkin.data.readers import Data, read_catalog, read_together
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import Skipped
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.errors import require
from nearkin.files import replacing

_SIGNATURES_FILE = "signatures.npy"
_PREFIXES = ("", "validation ")


@dataclass(frozen=True)
class Snapshot:
    """The data as it was when a run started.

    Attributes:
        fingerprint: digests, small enough for the run's record and for each checkpoint.
        signatures: a checksum of each image file.
    """

    fingerprint: dict[str, Any]
    signatures: NDArray[np.uint32]

    def save(self, folder: Path) -> None:
        """Write all but the fingerprint, which the run's record holds."""
        with replacing(folder / _SIGNATURES_FILE) as partial, partial.open("wb") as file:
            np.save(file, self.signatures)

    @staticmethod
    def load(folder: Path, fingerprint: dict[str, Any]) -> "Snapshot":
        try:
            signatures = np.load(folder / _SIGNATURES_FILE)
        except (OSError, ValueError, EOFError):  # the fingerprint alone then vouches for the data
            signatures = np.empty(0, np.uint32)
        return Snapshot(fingerprint, signatures)


@dataclass(frozen=True)
class TrainingSets:
    """Attributes:
    training: the images of DATA, before any are held out.
    validation: the queries of a separate validation set, if there is one.
    validation_gallery: what they search. Without it they search each other.
    skipped: the unreadable images of each set. Training may add to them.
    """

    training: Catalog
    validation: Catalog | None
    validation_gallery: Catalog | None
    skipped: list[Skipped]
    snapshot: Snapshot


def read_training_sets(
    data: Sequence[Data],
    options: ReadOptions,
    validate: Data | None = None,
    earlier: Snapshot | None = None,
) -> TrainingSets:
    """Read and check the images. Collective.

    A resumed run passes the snapshot that it started with, and gets the same images again, or an
    error that names the difference.
    """
    with failing_together():
        catalogs = [read_together(data, "train", options)]
        if validate is not None:
            catalogs.append(read_catalog(validate, "gallery", options, "validate"))
    signatures = [sign_files(catalog, decode=earlier is None) for catalog in catalogs]
    if earlier is not None and len(earlier.signatures) == sum(map(len, signatures)):
        saved = np.split(earlier.signatures, [len(signatures[0])])
        with failing_together():
            signatures = list(map(_forgive_unreadable, catalogs, signatures, saved))
    skipped = [catalog.skipped for catalog in catalogs]
    for each in skipped:
        each.agree()
    snapshot = Snapshot(_joint_fingerprint(catalogs, signatures), np.concatenate(signatures))
    if earlier is not None:
        _check_unchanged(earlier.fingerprint, snapshot.fingerprint)
    training, *others = map(_readable, catalogs, signatures)
    return TrainingSets(training, others[0] if others else None, None, skipped, snapshot)


def _joint_fingerprint(
    catalogs: Sequence[Catalog], signatures: Sequence[NDArray[np.uint32]]
) -> dict[str, Any]:
    joint = {}
    for prefix, catalog, signed in zip(_PREFIXES, catalogs, signatures, strict=False):
        digests = on_leader(partial(fingerprint, catalog, signed))
        joint |= {prefix + name: value for name, value in digests.items()}
    return joint


def _readable(catalog: Catalog, signatures: NDArray[np.uint32]) -> Catalog:
    return catalog if signatures.all() else catalog.take(np.flatnonzero(signatures != UNREADABLE))


def _check_unchanged(saved: dict[str, Any], found: dict[str, Any]) -> None:
    changes = []
    for name in saved | found:
        old, new = saved.get(name, 0), found.get(name, 0)
        if old != new and "number" in name:
            changes.append(f"the {name} was {old} and is now {new}")
        elif old != new:
            changes.append(f"the {name} differ")
    require(
        not changes,
        f"The data has changed since this run started: {'; '.join(changes)}. "
        "Restore it to resume, or give a new --out for a new run.",
    )


def _forgive_unreadable(
    catalog: Catalog, found: NDArray[np.uint32], saved: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """A file that has gone bad is skipped, not a change of data. One that was bad stays out."""
    for index in np.flatnonzero(found != saved).tolist():
        if is_readable(catalog, index):
            if saved[index] != UNREADABLE:
                return found
            catalog.skip(index, "it could not be read when the run started")
    return saved
