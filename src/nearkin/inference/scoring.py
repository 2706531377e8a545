"""Metrics of embedded catalogs, with the queries split among the ranks."""

import numpy as np
import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.distributed.collectives import all_sum
from nearkin.distributed.ranks import own_rows
from nearkin.metrics.comparison import Comparison, unit_vectors
from nearkin.metrics.retrieval import ranking_totals, summarise
from nearkin.metrics.verification import PairCounts, pair_histograms

Embedded = tuple[Catalog, Tensor]


def compare(queries: Embedded, gallery: Embedded | None = None) -> Comparison:
    """With no gallery, each image queries the others."""
    asked, asked_vectors = queries[0], unit_vectors("embeddings", queries[1])
    searched, searched_vectors = asked, asked_vectors
    if gallery is not None:
        searched, searched_vectors = gallery[0], unit_vectors("embeddings", gallery[1])
    labels = asked.labels.codes_beside(searched.labels)
    cameras = asked.cameras.codes_beside(searched.cameras)
    return Comparison(asked_vectors, searched_vectors, labels, cameras)


def has_matches(queries: Catalog, gallery: Catalog | None = None) -> bool:
    """Whether any query can be scored. It needs no embeddings, so it can fail early."""
    blank = [(c, torch.ones(len(c), 1)) for c in (queries, gallery) if c is not None]
    comparison = compare(*blank)
    return any(len(comparison.same_label(query)[0]) for query in range(len(queries)))


def score_retrieval(comparison: Comparison, *, rerank: bool = False) -> dict[str, float]:
    """The ranking metrics. Collective."""
    count = len(comparison.queries)
    totals = ranking_totals(comparison, own_rows(count), rerank=rerank)
    return summarise(all_sum(torch.from_numpy(totals)).numpy(), count)


def count_pairs(comparison: Comparison) -> PairCounts:
    """The cosines of genuine and impostor pairs. Collective."""
    histograms = pair_histograms(comparison, own_rows(len(comparison.queries)))
    return PairCounts(np.asarray(all_sum(torch.from_numpy(histograms))))


def calibrate(
    comparison: Comparison, false_accept_rate: float, warn: bool
) -> dict[str, float] | None:
    """The threshold for a rate, and the rates that it gives. Collective."""
    pairs = count_pairs(comparison)
    if warn:
        pairs.warn_if_too_few(false_accept_rate)
    return pairs.rates_at(pairs.threshold_for(false_accept_rate)) if pairs.has_both_kinds else None
