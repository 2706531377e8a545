"""Putting images, vectors, `embed` folders and strangers into a change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import MISSING, Category
from nearkin.data.readers import Data, as_data_sets, is_path
from nearkin.data.readers.options import ReadOptions
from nearkin.detection.detector import Detector
from nearkin.embedding.folder import is_embed_folder, read_embed_folder
from nearkin.embedding.model import Model
from nearkin.errors import InputError, require
from nearkin.galleries.backend import Change, Entry, Integers, NewImages, Vectors
from nearkin.galleries.deciding.rehearsal import MOST_PHOTOS
from nearkin.galleries.enrolling import Crowded, Enrolment
from nearkin.galleries.finding import as_enrolled
from nearkin.galleries.inputs import (
    as_rows,
    label_texts,
    read_images,
    unit_vectors,
    with_boxes,
    with_labels,
)
from nearkin.galleries.repeats import Repeat, announce_ignored, compare_repeats
from nearkin.kernels.spans import spans
from nearkin.models.agreement import Agreement, doubt_between
from nearkin.progress import log, progress
from nearkin.wording import counted, some_of

_VECTORS_AT_A_TIME = 1 << 14
_FRAMES_OF_A_VIDEO = 20  # the others are near-copies of them


@dataclass(frozen=True)
class Overwritten:
    """An image that stays enrolled, although its file now holds another that was just added."""

    id: int
    path: str


@dataclass(frozen=True)
class Added:
    """See `Gallery.add`."""

    added: int
    ids: range
    already_enrolled: int
    repeated_ids: list[int]
    repeats: list[Repeat]
    unlabelled: int
    skipped_images: dict[str, str]
    overwritten: list[Overwritten]
    crowded: list[Crowded]
    uncropped: list[str]


class Incoming(NamedTuple):
    """Images to enrol. Those of an `embed` folder come with their vectors and their space."""

    catalog: Catalog
    vectors: Vectors | None = None
    space_id: str | None = None
    agreement: Agreement | None = None


def read_incoming(
    data: Data, labels: object, options: ReadOptions, boxes: object = None
) -> list[Incoming]:
    if isinstance(data, list) and data and isinstance(data[0], Incoming):  # read already
        return data
    options = replace(options, keeps_other_columns=True, most_frames=_FRAMES_OF_A_VIDEO)
    sets = as_data_sets(data)
    if any(map(_is_embed_folder, sets)):
        batches = [batch for each in sets for batch in _read_one(each, options)]
    else:
        batches = list(map(Incoming, read_images(data, options)))
    catalogs = with_boxes([batch.catalog for batch in batches], boxes)
    if labels is not None:
        catalogs = with_labels(catalogs, labels)
    return [batch._replace(catalog=new) for batch, new in zip(batches, catalogs, strict=True)]


def _is_embed_folder(data: Data) -> bool:
    return is_path(data) and is_embed_folder(Path(data))


def _read_one(data: Data, options: ReadOptions) -> list[Incoming]:
    if not _is_embed_folder(data):
        return list(map(Incoming, read_images(data, options)))
    folder = read_embed_folder(Path(data))
    return [Incoming(folder.catalog, folder.vectors, folder.space_id, folder.agreement)]


def check_labelled(batches: Sequence[Incoming]) -> None:
    require(
        not batches or any(batch.catalog.num_classes for batch in batches),
        "None of the images has a label. Give class folders, a table with a `label` column, or "
        "--label NAME for all of them.",
    )


def add_images(
    change: Change,
    model: Model,
    batches: Sequence[Incoming],
    force: bool,
    detector: Detector | None = None,
) -> Added:
    check_same_space(model, batches)
    enrolment = Enrolment(model, change, detector)
    if not force:
        _check_fit(model.metadata.agreement, batches)
    first = change.state.next_id
    earlier: set[int] = set()
    for batch in batches:
        for images in enrolment.parts(batch.catalog, batch.vectors):
            places = change.find("place", (entry.place for entry in images.entries))
            earlier.update(places[places < first].tolist())
            change.add(images)
    enrolment.announce()
    announce_ignored(repeats := compare_repeats(change, enrolment.repeats))
    return Added(
        added=change.state.next_id - first,
        ids=range(first, change.state.next_id),
        already_enrolled=len(repeats),
        repeated_ids=sorted({each.id for each in repeats if each.id < first}),
        repeats=repeats,
        unlabelled=enrolment.counts["unlabelled"],
        skipped_images=enrolment.skipped,
        overwritten=_announce_overwritten(change, sorted(earlier)),
        crowded=sorted(enrolment.crowded, key=lambda each: each.path),
        uncropped=enrolment.uncropped,
    )


def _announce_overwritten(change: Change, ids: list[int]) -> list[Overwritten]:
    paths = (entry.record.path for entry in change.entries(np.array(ids, np.int64)))
    found = list(map(Overwritten, ids, paths))
    if found:
        named = some_of([f"{each.path} (id {each.id})" for each in found])
        log.warning(
            f"{counted(len(found), 'file')} changed since being enrolled. The new photos were "
            f"added, and the earlier ones stay: {named}. `nearkin gallery remove --id` erases them."
        )
    return found


def add_vectors(change: Change, vectors: ArrayLike, labels: object) -> Integers:
    rows = as_rows(vectors, change.state.model.dim)
    texts = label_texts(labels, len(rows))
    entries = {text: Entry(Record("", label)) for text, label in as_enrolled(change, texts).items()}
    first = change.state.next_id
    with progress("Enrolling", len(rows)) as advance:
        for span in spans(len(rows), _VECTORS_AT_A_TIME):
            own = [entries[text] for text in texts[span]]
            change.add(NewImages(own, unit_vectors(rows[span], span.start)))
            advance(len(own))
    return np.arange(first, first + len(rows))


def _check_fit(agreement: Agreement | None, batches: Sequence[Incoming]) -> None:
    for batch in batches:
        if batch.vectors is not None and (doubt := doubt_between(agreement, batch.agreement)):
            raise InputError(
                f"That folder was embedded by a model related to the gallery's. {doubt} Add its "
                "images instead, or add --force."
            )


def set_strangers(
    change: Change, model: Model, batches: Sequence[Incoming], detector: Detector | None
) -> None:
    """In the place of any earlier ones. They are kept, so that the threshold can follow changes."""
    check_same_space(model, batches)
    enrolment = Enrolment(model, change, detector, takes_all=True)
    change.erase(change.strangers())
    for number, (catalog, vectors, *_) in enumerate(batches):
        rows = np.array(catalog.spread(MOST_PHOTOS // len(batches) + 1))
        if len(rows) < len(catalog):
            log.info(f"Using {len(rows):,} of the {len(catalog):,} strangers' photos.")
        named = _named_apart(catalog.take(rows), number)
        for images in enrolment.parts(named, None if vectors is None else vectors[rows]):
            change.add_strangers(images)
    if not batches:
        return
    fix = "Give photos of identities that are not enrolled, and that the model never trained on."
    ids = change.strangers()
    require(len(ids), f"The strangers' photos are all enrolled. {fix}")
    identities = change.identities(ids)
    labels = Category.of(entry.record.label for entry in change.entries(ids))
    is_known = np.isin(identities, np.array(list(change.labels(identities)), np.int64))
    is_known |= model.metadata.trained_classes.among(labels.names)[labels.codes]
    require(not is_known.all(), f"The strangers are all enrolled or were trained on. {fix}")
    if left_out := int(is_known.sum()) + len(enrolment.repeats):
        photos = counted(left_out, "photo")
        log.warning(f"Left out {photos} that repeat, or show an enrolled or trained identity.")
    change.erase(ids[is_known])


def _named_apart(catalog: Catalog, number: int) -> Catalog:
    """Each photo without a label counts as another stranger."""
    if not (catalog.labels.codes == MISSING).any():
        return catalog
    names = (catalog.labels[row] or f"stranger\t{number}.{row}" for row in range(len(catalog)))
    return replace(catalog, labels=Category.of(names))


def check_same_space(model: Model, batches: Sequence[Incoming]) -> None:
    for batch in batches:
        if batch.vectors is not None:
            require(
                (batch.space_id, batch.vectors.shape[1]) == (model.space_id, model.dim),
                "That folder was embedded by another model than the gallery's, or with --dim. Add "
                "its images instead.",
            )
