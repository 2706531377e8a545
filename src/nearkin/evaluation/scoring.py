"""Metrics of embedded catalogs, with the queries split among the ranks."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.distributed.collectives import Shares, all_sum
from nearkin.distributed.ranks import own_rows
from nearkin.kernels.hardware import CPU
from nearkin.metrics.comparison import Comparison, unit_vectors
from nearkin.metrics.rankings import Rankings, Scorer, rank_queries
from nearkin.metrics.verification import PairCounts, pair_histograms

EmbeddedCatalog = tuple[Catalog, Tensor]

_COUNTED_QUERIES = 2000


def compare(
    queries: tuple[Catalog, ArrayLike],
    gallery: tuple[Catalog, ArrayLike] | None = None,
    *,
    device: torch.device = CPU,
) -> Comparison:
    """With no gallery, each image queries the others."""
    asked = searched = queries[0]
    asked_vectors = searched_vectors = unit_vectors("embeddings", queries[1])
    if gallery is not None:
        searched = gallery[0]
        searched_vectors = unit_vectors("embeddings", gallery[1])
    return Comparison(
        asked_vectors,
        searched_vectors,
        labels=asked.labels.codes_beside(searched.labels),
        cameras=asked.cameras.codes_beside(searched.cameras),
        groups=asked.groups.codes_beside(searched.groups),
        device=device,
    )


def count_matched(queries: Catalog, gallery: Catalog | None = None) -> int:
    """How many of some evenly spread queries could be scored. It needs no embeddings."""
    comparison = _without_vectors(queries, gallery)
    return sum(
        len(comparison.same_label(query)[0]) > 0 for query in queries.spread(_COUNTED_QUERIES)
    )


def has_matches(queries: Catalog, gallery: Catalog | None = None) -> bool:
    """Whether any query can be scored. It needs no embeddings, so it can fail early."""
    comparison = _without_vectors(queries, gallery)
    return any(len(comparison.same_label(query)[0]) for query in range(len(queries)))


def _without_vectors(queries: Catalog, gallery: Catalog | None) -> Comparison:
    return compare(*((c, torch.ones(len(c), 1)) for c in (queries, gallery) if c is not None))


def rank_all(comparison: Comparison, score: Scorer | None = None) -> Rankings:
    """Every query's ranking, on every rank. Collective."""
    own = rank_queries(comparison, own_rows(len(comparison.queries)), score).table
    return Rankings(Shares(len(own)).gather(torch.from_numpy(own)).numpy())


def count_pairs(comparison: Comparison) -> PairCounts:
    """The cosines of genuine and impostor pairs. Collective."""
    histograms = pair_histograms(comparison, own_rows(len(comparison.queries)))
    return PairCounts(np.asarray(all_sum(torch.from_numpy(histograms))))
