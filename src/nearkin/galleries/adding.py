"""Putting images, `embed` folders and strangers into a change."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category
from nearkin.data.readers import Data, as_data_sets, is_path
from nearkin.data.readers.options import ReadOptions
from nearkin.errors import InputError, require
from nearkin.files import has_format
from nearkin.galleries.changes import Change
from nearkin.galleries.enrolling import Enrolment
from nearkin.galleries.inputs import read_images, with_labels
from nearkin.galleries.rows import Vectors, numbers_of
from nearkin.galleries.threshold import MOST_PHOTOS
from nearkin.models.agreement import Agreement, doubt_between
from nearkin.progress import log
from nearkin.wording import counted


class Batch(NamedTuple):
    """Images to enrol. Those of an `embed` folder come with their vectors and their space."""

    catalog: Catalog
    vectors: Vectors | None = None
    space_id: str | None = None
    agreement: Agreement | None = None


def read_batches(data: Data, labels: object, options: ReadOptions) -> list[Batch]:
    if isinstance(data, list) and data and isinstance(data[0], Batch):  # read already
        return data
    options = replace(options, keeps_other_columns=True)
    sets = as_data_sets(data)
    if any(map(_is_embed_folder, sets)):
        batches = [batch for each in sets for batch in _read_one(each, options)]
    else:
        batches = list(map(Batch, read_images(data, options)))
    if labels is None:
        return batches
    catalogs = with_labels([batch.catalog for batch in batches], labels)
    return [batch._replace(catalog=new) for batch, new in zip(batches, catalogs, strict=True)]


def _is_embed_folder(data: Data) -> bool:
    return is_path(data) and has_format(Path(data, "manifest.json"), "nearkin-embeddings")


def _read_one(data: Data, options: ReadOptions) -> list[Batch]:
    if not _is_embed_folder(data):
        return list(map(Batch, read_images(data, options)))
    from nearkin.embedding.folder import read_embed_folder  # needs PyTorch

    store = read_embed_folder(Path(data))
    return [Batch(store.catalog, store.vectors, store.space_id, store.agreement)]


def check_labelled(batches: Sequence[Batch]) -> None:
    require(
        not batches or any(batch.catalog.num_classes for batch in batches),
        "None of the images has a label. Give class folders, a table with a `label` column, or "
        "--label NAME for all of them.",
    )


def add_batches(change: Change, batches: Sequence[Batch], force: bool) -> dict[str, Any]:
    enrolment = _begin(change, batches)
    if not force:
        _check_fit(enrolment.encoder.metadata.agreement, batches)
    first = change.manifest.next_id
    for batch in batches:
        for rows in enrolment.rows(batch.catalog, batch.vectors):
            change.add(rows)
    enrolment.announce()
    return {
        "added": change.manifest.next_id - first,
        "ids": range(first, change.manifest.next_id),
        "already_enrolled": enrolment.counts["repeated"],
        "repeated_ids": sorted(set(enrolment.repeated_ids)),
        "unlabelled": enrolment.counts["unlabelled"],
        "skipped_images": enrolment.skipped,
    }


def _check_fit(agreement: Agreement | None, batches: Sequence[Batch]) -> None:
    for batch in batches:
        if batch.vectors is not None and (doubt := doubt_between(agreement, batch.agreement)):
            raise InputError(
                f"That folder was embedded by a model related to the gallery's. {doubt} Add its "
                "images instead, or add --force."
            )


def set_strangers(change: Change, batches: Sequence[Batch]) -> None:
    """They are kept, so that the threshold can follow the gallery."""
    enrolment = _begin(change, batches)
    tables: list[pa.Table] = []
    for number, (catalog, vectors, *_) in enumerate(batches):
        rows = np.array(catalog.spread(MOST_PHOTOS // len(batches) + 1))
        if len(rows) < len(catalog):
            log.info(f"Using {len(rows):,} of the {len(catalog):,} strangers' photos.")
        named = _named_apart(catalog.take(rows), number)
        tables += enrolment.rows(named, None if vectors is None else vectors[rows])
    fix = "Give photos of identities that are not enrolled, and that the model never trained on."
    require(tables, f"The strangers' photos are all enrolled. {fix}")
    strangers = pa.concat_tables(tables)
    labels = Category.of(strangers["label"].to_pylist())
    is_known = np.isin(numbers_of(strangers, "identity"), enrolment.index.identities)
    is_known |= enrolment.encoder.metadata.trained_classes.among(labels.names)[labels.codes]
    require(not is_known.all(), f"The strangers are all enrolled or were trained on. {fix}")
    if left_out := int(is_known.sum()) + enrolment.counts["repeated"]:
        photos = counted(left_out, "photo")
        log.warning(f"Left out {photos} that repeat, or show an enrolled or trained identity.")
    change.set_strangers(strangers.filter(~is_known))


def _named_apart(catalog: Catalog, number: int) -> Catalog:
    """Each photo without a label counts as another stranger."""
    if not (catalog.labels.codes == MISSING).any():
        return catalog
    names = (catalog.labels[row] or f"\tstranger {number}.{row}" for row in range(len(catalog)))
    return replace(catalog, labels=Category.of(names))


def _begin(change: Change, batches: Sequence[Batch]) -> Enrolment:
    snapshot = change.snapshot()
    for batch in batches:
        if batch.vectors is not None:
            require(
                (batch.space_id, batch.vectors.shape[1])
                == (snapshot.manifest.space_id, snapshot.manifest.dim),
                "That folder was embedded by another model than the gallery's, or with --dim. Add "
                "its images instead.",
            )
    return Enrolment(snapshot.encoder(), snapshot.index)
