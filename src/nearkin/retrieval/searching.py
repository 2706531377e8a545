"""Searching a gallery's vectors by cosine and by details."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.kernels.neighbors import top_k
from nearkin.matching.filters import Floats
from nearkin.matching.fusion import evidence_of
from nearkin.matching.index import Match
from nearkin.progress import progress
from nearkin.retrieval.details import features_of, with_progress
from nearkin.retrieval.weights import GalleryDetails

_NO_PAIRS = np.empty((0, 4), np.float32)


class Result(NamedTuple):
    """One gallery image that a query found. `pairs` are those of a `Match`."""

    row: int
    cosine: float
    evidence: float = 0.0
    pairs: Floats = _NO_PAIRS

    def combined_score(self, weight: float) -> float:
        return self.cosine + weight * self.evidence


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
