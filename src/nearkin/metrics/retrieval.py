"""Retrieval metrics, with their intervals."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from nearkin.errors import require
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.intervals import (
    Floats,
    resampled_interval,
    share_interval,
    sums_by_identity,
    within_shares,
)
from nearkin.metrics.rankings import METRIC_NAMES, Rankings, rank_queries
from nearkin.metrics.reranking import Reranker
from nearkin.records import as_dict, optional


@dataclass(frozen=True, kw_only=True)
class RetrievalMetrics:
    """Means over the queries that have a possible match. `retrieval_metrics` explains them.

    Those that a version-1 model stored have no intervals and no chance.
    """

    recall_at_1: float
    recall_at_5: float
    recall_at_10: float
    map: float
    map_at_r: float
    minp: float
    recall_at_1_interval: list[float] | None = optional()
    map_interval: list[float] | None = optional()
    chance_recall_at_1: float | None = optional()
    queries: int
    skipped_queries: int


def retrieval_metrics(
    queries: ArrayLike,
    query_labels: ArrayLike,
    gallery: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    *,
    query_groups: ArrayLike | None = None,
    gallery_groups: ArrayLike | None = None,
    rerank: bool = False,
) -> dict[str, Any]:
    """Recall@1, 5 and 10, mAP, MAP@R and mINP by cosine, as fractions.

    With no gallery, each vector queries the others. Among equal scores, wrong matches rank first.

    Args:
        query_cameras: a gallery item with the query's label and camera is left out, unless there
            is only one camera.
        query_groups: the day, sighting or video of each query. A gallery item with the query's
            label and group is left out.
        rerank: rank by k-reciprocal distance instead.

    Returns:
        The metrics; `recall_at_1_interval` and `map_interval`, which are 95% intervals from
        resampling identities; `chance_recall_at_1`; the number of `queries` that were scored; and
        the `skipped_queries`, which have no possible match.
    """
    cameras, groups = (query_cameras, gallery_cameras), (query_groups, gallery_groups)
    comparison = Comparison.of(queries, query_labels, gallery, gallery_labels, cameras, groups)
    score = Reranker(comparison.queries, comparison.gallery).similarities if rerank else None
    rankings = rank_queries(comparison, range(len(comparison.queries)), score)
    return as_dict(summarise(comparison, rankings))


def summarise(comparison: Comparison, rankings: Rankings) -> RetrievalMetrics:
    """The metrics, from the rankings of all queries."""
    scored = rankings.is_scored
    require(
        scored.any(),
        "No query has a possible match. Each needs a label that another image has too, from a "
        "different camera and group if those are given.",
    )
    recalls = identity_sums(comparison, rankings, "recall_at_1")
    precisions = identity_sums(comparison, rankings, "map")
    return RetrievalMetrics(
        **{name: rankings.mean(name) for name in METRIC_NAMES},
        recall_at_1_interval=share_interval(recalls),
        map_interval=within_shares(resampled_interval(precisions)),
        chance_recall_at_1=rankings.mean("chance"),
        queries=int(scored.sum()),
        skipped_queries=int((~scored).sum()),
    )


def identity_sums(comparison: Comparison, rankings: Rankings, metric: str) -> Floats:
    scored = rankings.is_scored
    return sums_by_identity(comparison.labels[0][scored], rankings[metric][scored])
