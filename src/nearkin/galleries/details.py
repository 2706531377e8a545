"""The local details of a gallery's images: found when first asked for, stored, and kept up."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nearkin.data.catalog import Catalog
from nearkin.distributed.ranks import alone
from nearkin.errors import InputError
from nearkin.evaluation.weight_fitting import prepare_gallery
from nearkin.files import replacing
from nearkin.galleries.index import Index
from nearkin.galleries.manifest import DETAILS_FILE
from nearkin.galleries.originals import catalog_of
from nearkin.galleries.rows import REMOVED, Integers
from nearkin.galleries.segment import Filter
from nearkin.galleries.snapshot import Snapshot
from nearkin.matching.filters import Floats
from nearkin.matching.fusion import evidence_of
from nearkin.matching.index import DetailIndex
from nearkin.matching.index_file import load_index, read_notes, save_index
from nearkin.progress import log, progress
from nearkin.retrieval.details import features_of
from nearkin.retrieval.weights import Weight


class Matched(NamedTuple):
    """The image of an identity whose details agree best with a query's."""

    row: int
    evidence: float
    pairs: Floats


Shared = dict[int, Matched]  # by identity


@dataclass(frozen=True)
class EnrolledDetails:
    """Attributes:
    ids: of the index's images, rising.
    fitted_on: how many images the cells and the weight were fitted on.
    space_id: of the model that the weight is for.
    """

    index: DetailIndex
    ids: Integers
    weight: Weight
    fitted_on: int
    space_id: str

    def match(
        self, gallery: Index, photos: Catalog, asked: Sequence[int], where: Filter
    ) -> Iterator[Shared]:
        """For a gallery that has just these images."""
        rows = gallery.live_rows
        hidden = np.flatnonzero(~gallery.passes(where)[rows])
        for matches in self.index.search(features_of(photos, asked), [hidden] * len(asked)):
            shared: Shared = {}
            for match, amount in zip(matches, evidence_of(matches).amounts.tolist(), strict=True):
                row = int(rows[match.row])
                shared.setdefault(int(gallery.identities[row]), Matched(row, amount, match.pairs))
            yield shared

    def within(self, gallery: Index) -> "EnrolledDetails":
        """Without the images that have been removed."""
        is_kept = np.isin(self.ids, gallery.ids[gallery.ids != REMOVED])
        if is_kept.all():
            return self
        kept = self.index.keeping(is_kept)
        return replace(self, index=kept, ids=self.ids[is_kept])


def brought_up_to_date(details: EnrolledDetails | None, snapshot: Snapshot) -> EnrolledDetails:
    """The same object if nothing has changed. All is fitted again when the gallery has doubled."""
    rows = snapshot.index.live_rows
    ids = snapshot.index.ids[rows]
    if details and details.space_id == snapshot.manifest.space_id:
        details = details.within(snapshot.index)
        known = len(details.ids)
        if np.array_equal(details.ids, ids):
            return details
        if len(ids) <= 2 * details.fitted_on and np.array_equal(details.ids, ids[:known]):
            return replace(details, index=_extended(details.index, snapshot, rows[known:]), ids=ids)
    vectors = torch.from_numpy(snapshot.index.vectors_at(rows))
    with alone():
        fitted = prepare_gallery(snapshot.encoder().metadata, catalog_of(snapshot, rows), vectors)
    fitted.weight.announce()
    return EnrolledDetails(fitted.index, ids, fitted.weight, len(ids), snapshot.manifest.space_id)


def _extended(index: DetailIndex, snapshot: Snapshot, rows: Integers) -> DetailIndex:
    features = []
    with progress("Finding details", len(rows)) as advance:
        for found in features_of(catalog_of(snapshot, rows), range(len(rows))):
            features.append(found)
            advance()
    return index.extended(features)


def read_details(folder: Path) -> EnrolledDetails | None:
    path = folder / DETAILS_FILE
    if not path.exists():
        return None
    try:
        index = load_index(path)
        notes = json.loads(read_notes(path))
        ids = np.array(notes["ids"], np.int64)
        if len(ids) != index.images:
            raise ValueError("its list of images does not fit it")
        weight = Weight(*notes["weight"])
        return EnrolledDetails(index, ids, weight, notes["fitted_on"], notes["space_id"])
    except (InputError, KeyError, TypeError, ValueError) as error:
        log.warning(f"{path} cannot be used, so the details will be found again. {error}")
        return None


def save_details(folder: Path, details: EnrolledDetails) -> None:
    """For the holder of the gallery's lock."""
    notes = {
        "ids": details.ids.tolist(),
        "weight": details.weight,
        "fitted_on": details.fitted_on,
        "space_id": details.space_id,
    }
    with replacing(folder / DETAILS_FILE) as partial:
        save_index(partial, details.index, json.dumps(notes))


def erase_removed_details(snapshot: Snapshot) -> None:
    """For the holder of the gallery's lock."""
    details = read_details(snapshot.folder)
    if details is None or not snapshot.manifest.images:
        (snapshot.folder / DETAILS_FILE).unlink()
    else:
        save_details(snapshot.folder, details.within(snapshot.index))
