"""How each query fares against a gallery: exactly, a block of queries at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.data.columns import Indices
from nearkin.metrics.comparison import Comparison, Scores
from nearkin.progress import progress

CUTOFFS = (1, 5, 10)
METRIC_NAMES = {
    **{f"recall_at_{k}": f"Recall@{k}" for k in CUTOFFS},
    "map": "mAP",
    "map_at_r": "MAP@R",
    "minp": "mINP",
}

Scorer = Callable[[slice], Scores]  # a block of queries → (queries, gallery)

_COLUMNS = (*METRIC_NAMES, "matches", "chance", "rivals", "match_score", "best_score")


@dataclass(frozen=True)
class Rankings:
    """A row for each query. Index it by a metric's name, or by one of these:

    - `matches`: how many gallery items count as the query's. With none, its metrics are 0.
    - `chance`: its Recall@1 under a random ranking.
    - `rivals`: how many other identities rank before its first match.
    - `match_score`: that of its first match.
    - `best_score`: that of the first gallery item that counts, right or wrong.
    """

    table: NDArray[np.float64]

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self.table[:, _COLUMNS.index(name)]

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        return self["matches"] > 0

    def mean(self, name: str) -> float:
        """Over the queries that are scored."""
        return float(self[name][self.is_scored].mean())


def rank_queries(comparison: Comparison, queries: range, score: Scorer | None = None) -> Rankings:
    """By cosine, unless `score` gives other scores. Ranks can join their tables."""
    score = score or comparison.cosines
    tables = [np.empty((0, len(_COLUMNS)))]
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool, progress("Ranking", len(queries)) as advance:
        for block in comparison.blocks(queries):
            parts = np.array_split(np.arange(block.start, block.stop), threads)
            scores = np.array_split(score(block), threads)
            tables += pool.map(partial(_rank_part, comparison), parts, scores)
            advance(block.stop - block.start)
    return Rankings(np.concatenate(tables))


def _rank_part(comparison: Comparison, queries: Indices, scores: Scores) -> NDArray[np.float64]:
    table = np.zeros((len(queries), len(_COLUMNS)))
    for result, query, row in zip(table, queries, scores, strict=True):
        matches, related = comparison.same_label(query)
        count = len(matches)
        if not count:
            result[-1] = row.max()
            continue
        match_scores = np.sort(row[matches])[::-1]
        row[related] = -np.inf
        ahead = np.flatnonzero(row >= match_scores[0])
        rivals = np.count_nonzero(np.bincount(comparison.gallery_identities[ahead]))
        best_score = row[ahead].max(initial=match_scores[0])
        ranks = _ranks_of_matches(row, match_scores)
        precisions = np.arange(1, count + 1) / ranks
        result[:] = (
            *(ranks[0] <= k for k in CUTOFFS),
            precisions.sum() / count,
            precisions[ranks <= count].sum() / count,
            precisions[-1],
            count,
            count / (count + len(row) - len(related)),
            rivals,
            match_scores[0],
            best_score,
        )
    return table


def _ranks_of_matches(others: Scores, match_scores: Scores) -> Indices:
    """Rising ranks, from 1. Sorts `others`' values, which is far faster than sorting indices."""
    ahead = others >= match_scores[-1]
    # Selecting first pays when few items beat the worst match, as with any useful model.
    rivals = others.compress(ahead) if np.count_nonzero(ahead) < len(others) // 4 else others
    rivals.sort()
    behind = np.searchsorted(rivals, match_scores)
    return np.arange(1, len(match_scores) + 1) + len(rivals) - behind
