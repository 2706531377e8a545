"""A gallery that is ready to be searched, and searching it by cosine and by details."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import Unreadable
from nearkin.data.readers import Data, is_path
from nearkin.errors import InputError, require
from nearkin.inference.detail_weights import GalleryDetails, Weight, prepare_gallery
from nearkin.inference.details import features_of, with_progress
from nearkin.inference.model import Model
from nearkin.inference.store import is_store, read_details, read_store
from nearkin.kernels.neighbors import top_k
from nearkin.matching.features import Floats
from nearkin.matching.fusion import evidence_of
from nearkin.matching.index import Match
from nearkin.progress import log, progress

_NO_PAIRS = np.empty((0, 4), np.float32)


class Result(NamedTuple):
    """One gallery image that a query found. `pairs` are those of a `Match`."""

    row: int
    cosine: float
    evidence: float = 0.0
    pairs: Floats = _NO_PAIRS

    def combined_score(self, weight: float) -> float:
        return self.cosine + weight * self.evidence


def embed_folder(gallery: Data) -> Path | None:
    """The folder, if `embed` wrote this gallery."""
    return Path(gallery) if is_path(gallery) and is_store(Path(gallery)) else None


def read_embedded(folder: Path, model: Model) -> tuple[Catalog, Tensor]:
    """The records and vectors of an embed folder, which must be this model's."""
    store = read_store(folder)
    require(
        store.space_id == model.space_id,
        f"{folder} was embedded by another model, so its vectors mean nothing to this one. "
        "Run `nearkin embed` again with this model.",
    )
    with warnings.catch_warnings(action="ignore"):  # the map is read-only, and is only read
        return store.catalog, torch.from_numpy(store.vectors)


def gallery_details(
    model: Model, gallery: Catalog, vectors: Tensor, folder: Path | None, weight: float | None
) -> GalleryDetails:
    """Those of the gallery's embed folder, if it has any. Otherwise they are found. Collective."""
    if folder is None:
        return prepare_gallery(model.metadata, gallery, vectors, weight)
    if stored := read_details(folder):
        return stored if weight is None else GalleryDetails(stored.index, Weight.given(weight))
    advice = "Run `nearkin embed --match-details` to store them."
    log.warning(f"{folder} holds no details, so they are found in its images now. {advice}")
    try:
        return prepare_gallery(model.metadata, gallery, vectors, weight)
    except Unreadable as error:
        raise InputError(
            f"{folder} holds no details, and not all of its images can be read any more "
            f"({error.reason}). {advice}"
        ) from error


def nearest(queries: Tensor, gallery: Tensor, k: int) -> list[list[Result]]:
    """Each query's `k` results by cosine."""
    with progress("Searching", len(queries)) as advance:
        cosines, rows = (part.tolist() for part in top_k(queries, gallery, k, advance))
    return [list(map(Result, *found)) for found in zip(rows, cosines, strict=True)]


def nearest_with_details(
    asked: Catalog, queries: Tensor, gallery: Tensor, k: int, details: GalleryDetails
) -> list[list[Result]]:
    """Each query's `k` results by cosine + weight × evidence.

    Evidence is never negative, so they are among the nearest by cosine and the matched images.
    """
    by_cosine = nearest(queries, gallery, k)
    found = details.index.search(features_of(asked, range(len(asked))))
    return [
        _merge(results, matches, query, gallery, details.weight.value)[:k]
        for matches, results, query in zip(
            with_progress(found, len(asked)), by_cosine, queries.cpu(), strict=True
        )
    ]


def _merge(
    by_cosine: Sequence[Result],
    matches: Sequence[Match],
    query: Tensor,
    gallery: Tensor,
    weight: float,
) -> list[Result]:
    results = {found.row: found for found in by_cosine}
    for match, amount in zip(matches, evidence_of(matches).amounts.tolist(), strict=True):
        known = results.get(match.row)
        cosine = known.cosine if known else float(gallery[match.row] @ query)
        results[match.row] = Result(match.row, cosine, amount, match.pairs)
    return sorted(results.values(), key=lambda result: -result.combined_score(weight))
