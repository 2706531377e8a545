"""Exact ranking metrics, a block of queries at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from nearkin.data.columns import Indices
from nearkin.errors import require
from nearkin.metrics.comparison import Comparison, Scores
from nearkin.metrics.reranking import Reranker
from nearkin.progress import progress

_CUTOFFS = (1, 5, 10)
METRIC_NAMES = {
    **{f"recall_at_{k}": f"Recall@{k}" for k in _CUTOFFS},
    "map": "mAP",
    "map_at_r": "MAP@R",
    "minp": "mINP",
}


def retrieval_metrics(
    queries: ArrayLike,
    query_labels: ArrayLike,
    gallery: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    *,
    rerank: bool = False,
) -> dict[str, float]:
    """Recall@1, 5 and 10, mAP, MAP@R and mINP by cosine, as fractions.

    With no gallery, each vector queries the others. A gallery item with the query's label and
    camera is left out, unless there is only one camera. Among equal scores, wrong matches rank
    first. Queries with no possible match are counted in `skipped_queries`, the rest in `queries`.
    `rerank` ranks by k-reciprocal distance instead.
    """
    comparison = Comparison.of(
        queries, query_labels, gallery, gallery_labels, query_cameras, gallery_cameras
    )
    count = len(comparison.queries)
    return summarise(ranking_totals(comparison, range(count), rerank=rerank), count)


def ranking_totals(
    comparison: Comparison, queries: range, *, rerank: bool = False
) -> NDArray[np.float64]:
    """Each metric's sum over some queries, then the number scored. Ranks can add theirs up."""
    score: Callable[[slice], Scores] = comparison.cosines
    if rerank:
        score = Reranker(comparison.queries, comparison.gallery).similarities
    totals = np.zeros(len(METRIC_NAMES) + 1)
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool, progress("Ranking", len(queries)) as advance:
        for block in comparison.blocks(queries):
            parts = np.array_split(np.arange(block.start, block.stop), threads)
            rank_part = partial(_totals, comparison)
            totals += sum(pool.map(rank_part, parts, np.array_split(score(block), threads)))
            advance(block.stop - block.start)
    return totals


def summarise(totals: NDArray[np.float64], num_queries: int) -> dict[str, float]:
    """The metrics, from the totals of all queries."""
    scored = int(totals[-1])
    require(
        scored,
        "No query has a possible match. Each needs a label that another image has too, "
        "from a different camera if cameras are given.",
    )
    means = {name: float(total / scored) for name, total in zip(METRIC_NAMES, totals, strict=False)}
    return {**means, "queries": scored, "skipped_queries": num_queries - scored}


def _totals(comparison: Comparison, queries: Indices, scores: Scores) -> NDArray[np.float64]:
    totals = np.zeros(len(METRIC_NAMES) + 1)
    for query, row in zip(queries, scores, strict=True):
        matches, related = comparison.same_label(query)
        if count := len(matches):
            ranks = _ranks_of_matches(row, matches, related)
            precisions = np.arange(1, count + 1) / ranks
            average, within_r = precisions.sum() / count, precisions[ranks <= count].sum() / count
            totals += (*(ranks[0] <= k for k in _CUTOFFS), average, within_r, precisions[-1], 1)
    return totals


def _ranks_of_matches(row: Scores, matches: Indices, related: Indices) -> Indices:
    """Rising ranks, from 1. Sorts `row`'s values, which is far faster than sorting its indices."""
    scores = np.sort(row[matches])[::-1]
    row[related] = -np.inf
    ahead = row >= scores[-1]
    # Selecting first pays when few items beat the worst match, as with any useful model.
    rivals = row.compress(ahead) if np.count_nonzero(ahead) < len(row) // 4 else row
    rivals.sort()
    return np.arange(1, len(scores) + 1) + len(rivals) - np.searchsorted(rivals, scores)
