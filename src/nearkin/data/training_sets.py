"""The readable images that a run trains and validates on, and whether they have changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.fingerprint import (
    UNREADABLE,
    fingerprint,
    fingerprint_of_details,
    is_readable,
    sign_files,
)
from nearkin.data.old_runs import MAY_BE_MISREAD, read_as_begun, read_old_run
from nearkin.data.readers import Data, is_same_data, read_listing, read_listings
from nearkin.data.readers.listing import Listing
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import Skipped
from nearkin.data.snapshots import DataSnapshot as DataSnapshot
from nearkin.distributed.messages import failing_together, on_leader
from nearkin.errors import InputError, require
from nearkin.progress import log

_PREFIXES = ("", "validation ", "validation gallery ")


@dataclass(frozen=True)
class TrainingSets:
    """Attributes:
    training: the images of DATA's training part, before any are held out.
    validation: the queries of a separate validation set, if there is one.
    validation_gallery: what they search. Without it they search each other.
    skipped: the unreadable images of each set. Training may add to them.
    validation_origin: whether a "flag" gave the validation set, or it is a "part" of DATA.
        reviewed_until: if DATA has galleries, when the last of their photos was reviewed.
    """

    training: Catalog
    validation: Catalog | None
    validation_gallery: Catalog | None
    skipped: list[Skipped]
    snapshot: DataSnapshot
    validation_origin: Literal["flag", "part"] | None = None
    reviewed_until: float | None = None


def read_training_sets(
    data: Sequence[Data],
    options: ReadOptions,
    validate: Data | None = None,
    earlier: DataSnapshot | None = None,
    validate_gallery: Data | None = None,
    *,
    use_validation_part: bool = True,
) -> TrainingSets:
    """Read and check the images. Collective.

    A resumed run passes the snapshot that it started with, and gets the same images again, or an
    error that names the difference. It uses DATA's validation part if it did so at its start.
    """
    is_old = earlier is not None and earlier.is_of_first_release
    if earlier is not None:
        use_validation_part = "validation number of images" in earlier.fingerprint

    def read(rules: ReadOptions) -> list[Catalog]:
        with failing_together():
            return _read(data, rules, validate, validate_gallery, use_validation_part)

    if earlier is None:
        catalogs = read(options)
    elif is_old:
        with failing_together():
            require(validate_gallery is None, "This run started without --validate-gallery.")
            catalogs = read_old_run(data, options, validate)
    else:
        catalogs = read_as_begun(read, options, partial(_count_changes, earlier))
    return checked_sets(catalogs, earlier, "part" if validate is None else "flag")


def checked_sets(
    catalogs: Sequence[Catalog], earlier: DataSnapshot | None, origin: Literal["flag", "part"]
) -> TrainingSets:
    """The readable images for training, and then for any validation and its gallery. Collective."""
    is_old = earlier is not None and earlier.is_of_first_release
    signatures = [sign_files(catalog, decode=earlier is None) for catalog in catalogs]
    if earlier is not None and len(earlier.signatures) == sum(map(len, signatures)):
        saved = np.split(earlier.signatures, np.cumsum(list(map(len, signatures)))[:-1])
        with failing_together():
            signatures = list(map(_forgive_unreadable, catalogs, signatures, saved))
    digests = on_leader(partial(_joint_fingerprint, catalogs, signatures, is_old))
    snapshot = DataSnapshot(digests, np.concatenate(signatures), catalogs)
    if earlier is not None:
        on_leader(partial(_check_unchanged, earlier, snapshot))
    skipped = [catalog.skipped for catalog in catalogs]
    for each in skipped:
        each.agree()
    training, *others = map(_readable, catalogs, signatures)
    if not others:
        return TrainingSets(training, None, None, skipped, snapshot)
    gallery = others[1] if len(others) > 1 else None
    return TrainingSets(training, others[0], gallery, skipped, snapshot, origin)


def _read(
    data: Sequence[Data],
    options: ReadOptions,
    validate: Data | None,
    validate_gallery: Data | None,
    use_validation_part: bool,
) -> list[Catalog]:
    """The training images, and then any validation queries and their gallery."""
    listings = read_listings(data, options)
    training = Catalog.combine([listing.select("train") for listing in listings])

    def listing_of(other: Data, argument: str) -> Listing:
        is_known = len(data) == 1 and is_same_data(other, data[0])
        return listings[0] if is_known else read_listing(other, options, argument)

    held: list[Catalog | None] = []
    if validate is not None:
        held = list(listing_of(validate, "validate").evaluation(validating=True))
    elif use_validation_part:
        held = _validation_parts(listings)
    if validate_gallery is not None and not is_same_data(validate, validate_gallery):
        require(held, "--validate-gallery needs --validate, or DATA with a validation part.")
        searched = listing_of(validate_gallery, "validate_gallery")
        held = [held[0], searched.validation_gallery()]
    return [training, *(catalog for catalog in held if catalog is not None)]


def _validation_parts(listings: Sequence[Listing]) -> list[Catalog | None]:
    if not any(listing.has_validation_part() for listing in listings):
        return []
    sides = [each.evaluation(validating=True) for each in listings if each.has_validation_part()]
    galleries = [gallery for _, gallery in sides if gallery is not None]
    if len(sides) < len(listings) or 0 < len(galleries) < len(sides):
        log.warning("The validation parts are not used, as the data sets do not all have the like.")
        return []
    queries = Catalog.combine([queries for queries, _ in sides])
    if queries.num_classes < 2 or (not galleries and queries.labels.counts().max() < 2):
        log.warning("The validation part is not used, as too few of its images share a label.")
        return []
    return [queries, Catalog.combine(galleries) if galleries else None]


def _joint_fingerprint(
    catalogs: Sequence[Catalog], signatures: Sequence[NDArray[np.uint32]], is_old: bool
) -> dict[str, Any]:
    joint: dict[str, Any] = {}
    for prefix, catalog, signed in zip(_PREFIXES, catalogs, signatures, strict=False):
        digests = fingerprint(catalog, signed) | ({} if is_old else fingerprint_of_details(catalog))
        joint |= {prefix + name: value for name, value in digests.items()}
    return joint


def _count_changes(earlier: DataSnapshot, catalogs: Sequence[Catalog]) -> int:
    """How many digests differ, of those that need no image to be opened. Collective."""
    unsigned = [np.empty(0, np.uint32)] * len(catalogs)
    saved = earlier.fingerprint
    found = on_leader(partial(_joint_fingerprint, catalogs, unsigned, False))
    return sum(
        saved.get(name) != found.get(name) for name in saved | found if "contents" not in name
    )


def _readable(catalog: Catalog, signatures: NDArray[np.uint32]) -> Catalog:
    return catalog if signatures.all() else catalog.take(np.flatnonzero(signatures != UNREADABLE))


def _check_unchanged(earlier: DataSnapshot, now: DataSnapshot) -> None:
    if changes := now.changes_since(earlier):
        raise InputError(
            f"The data has changed since this run started: {'; '.join(changes)}. Restore it to "
            "resume, or give a new --out for a new run."
            + (MAY_BE_MISREAD if earlier.is_of_first_release else "")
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
