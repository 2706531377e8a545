"""Settling how much details count beside the cosine, without the queries that it will rank."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.evaluation.fusion import fit_weight, probing
from nearkin.evaluation.grouping import with_capture_days
from nearkin.evaluation.scoring import compare
from nearkin.matching.evidence import Evidence
from nearkin.matching.features import Features
from nearkin.matching.index import DetailIndex
from nearkin.metrics.comparison import Codes, Comparison
from nearkin.models.metadata import ModelMetadata
from nearkin.retrieval.details import match_all
from nearkin.retrieval.weights import DEFAULT_WEIGHT, Basis, Weight
from nearkin.seeds import generator

_MOST_PROBES = 300
_MOST_TRIED = 5000  # images, in the search for probes
_FEWEST_PROBES = 30
_FEWEST_IDENTITIES = 5
_ENOUGH_UNTRAINED = 100  # probes
_UNMEASURED_RECALL = 0.5


def fit_across_halves(
    comparison: Comparison, evidence: Sequence[Evidence]
) -> tuple[list[float], Basis]:
    """For images that query each other: each one's weight, fitted on other identities' queries."""
    labels = comparison.labels[0]
    is_odd = labels % 2 == 1
    halves = [_draw_probes(comparison, among) for among in (~is_odd, is_odd)]
    if not all(_are_enough(labels[rows]) for rows in halves):
        return [DEFAULT_WEIGHT] * len(labels), "default"
    on_even, on_odd = (
        fit_weight(probing(comparison, rows), [evidence[row] for row in rows]) for rows in halves
    )
    return np.where(is_odd, on_even, on_odd).tolist(), "other queries"


def fit_on_gallery(
    metadata: ModelMetadata,
    gallery: Catalog,
    vectors: ArrayLike,
    index: DetailIndex,
    features: Sequence[Features],
) -> Weight:
    """Some of its images search the rest. Collective."""
    if gallery.num_classes < _FEWEST_IDENTITIES:
        return Weight(DEFAULT_WEIGHT, "default")
    (grouped,) = with_capture_days([gallery])
    comparison = compare((grouped, vectors))
    labels = gallery.labels.codes
    is_trained = np.append(metadata.trained_classes.among(gallery.labels.names), False)[labels]
    rows = _draw_probes(comparison, ~is_trained)
    if len(rows) < _ENOUGH_UNTRAINED or not _are_enough(labels[rows]):
        rows = _draw_probes(comparison, np.ones(len(gallery), bool))
    if not _are_enough(labels[rows]):
        return Weight(DEFAULT_WEIGHT, "default")
    probes = probing(comparison, rows)
    evidence = match_all(index, [features[row] for row in rows], probes.left_out)
    if not is_trained[rows].any():
        return Weight(fit_weight(probes, evidence), "gallery")
    recall = (metadata.validation or {}).get("recall_at_1", _UNMEASURED_RECALL)
    return Weight(fit_weight(probes, evidence, recall), "trained gallery")


def _draw_probes(comparison: Comparison, among: NDArray[np.bool_]) -> Indices:
    """Random images that have a match which counts."""
    tried = generator("probes").permutation(np.flatnonzero(among))[:_MOST_TRIED]
    matched = [row for row in tried if len(comparison.same_label(row)[0])]
    return np.sort(np.array(matched[:_MOST_PROBES], np.int64))


def _are_enough(labels: Codes) -> bool:
    return len(labels) >= _FEWEST_PROBES and len(np.unique(labels)) >= _FEWEST_IDENTITIES
