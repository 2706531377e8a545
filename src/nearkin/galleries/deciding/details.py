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
from nearkin.galleries.backend import Filter, Integers, View
from nearkin.galleries.originals import Originals
from nearkin.matching.filters import Floats
from nearkin.matching.fusion import evidence_of
from nearkin.matching.index import DetailIndex
from nearkin.matching.index_file import load_index, read_notes, save_index
from nearkin.models.metadata import ModelMetadata
from nearkin.progress import log, progress
from nearkin.retrieval.details import features_of
from nearkin.retrieval.weights import Weight


class Matched(NamedTuple):
    """The image of an identity whose details agree best with a query's."""

    id: int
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
        self, view: View, photos: Catalog, asked: Sequence[int], where: Filter
    ) -> Iterator[Shared]:
        """For a gallery that has just these images."""
        identities = view.identities(self.ids).tolist()
        hidden = np.flatnonzero(~np.isin(self.ids, view.ids(where)))
        for matches in self.index.search(features_of(photos, asked), [hidden] * len(asked)):
            shared: Shared = {}
            for match, amount in zip(matches, evidence_of(matches).amounts.tolist(), strict=True):
                matched = Matched(int(self.ids[match.row]), amount, match.pairs)
                shared.setdefault(identities[match.row], matched)
            yield shared

    def within(self, view: View) -> "EnrolledDetails":
        """Without the images that have been removed."""
        is_kept = view.are_enrolled(self.ids)
        if is_kept.all():
            return self
        kept = self.index.keeping(is_kept)
        return replace(self, index=kept, ids=self.ids[is_kept])


def brought_up_to_date(
    details: EnrolledDetails | None, view: View, metadata: ModelMetadata
) -> EnrolledDetails:
    """The same object if nothing has changed. All is fitted again when the gallery has doubled."""
    ids, space_id = view.ids(), view.state.model.space_id
    if details and details.space_id == space_id:
        details = details.within(view)
        known = len(details.ids)
        if np.array_equal(details.ids, ids):
            return details
        if len(ids) <= 2 * details.fitted_on and np.array_equal(details.ids, ids[:known]):
            return replace(details, index=_extended(details.index, view, ids[known:]), ids=ids)
    catalog, vectors = Originals.of(view, ids).as_catalog(), torch.from_numpy(view.vectors(ids))
    with alone():
        fitted = prepare_gallery(metadata, catalog, vectors)
    fitted.weight.announce()
    return EnrolledDetails(fitted.index, ids, fitted.weight, len(ids), space_id)


def _extended(index: DetailIndex, view: View, ids: Integers) -> DetailIndex:
    features = []
    with progress("Finding details", len(ids)) as advance:
        for found in features_of(Originals.of(view, ids).as_catalog(), range(len(ids))):
            features.append(found)
            advance()
    return index.extended(features)


def read_details(path: Path) -> EnrolledDetails | None:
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


def save_details(path: Path, details: EnrolledDetails) -> None:
    notes = {
        "ids": details.ids.tolist(),
        "weight": details.weight,
        "fitted_on": details.fitted_on,
        "space_id": details.space_id,
    }
    save_index(path, details.index, json.dumps(notes))
