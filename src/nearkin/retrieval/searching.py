"""Searching a gallery's vectors by cosine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.data.columns import Indices
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.model import Model, is_onnx
from nearkin.kernels.spans import spans
from nearkin.matching.filters import Floats
from nearkin.progress import progress

_NO_PAIRS = np.empty((0, 4), np.float32)
_COSINES_AT_A_TIME = 1 << 24
_FEWEST_QUERIES = 32  # at a time, as each block reads the whole gallery


class Result(NamedTuple):
    """One gallery image that a query found. `pairs` are those of a `Match`."""

    row: int
    cosine: float
    evidence: float = 0.0
    pairs: Floats = _NO_PAIRS
    match: bool | None = None

    def combined_score(self, weight: float) -> float:
        return self.cosine + weight * self.evidence


def nearest(queries: Vectors, gallery: Vectors, k: int, model: Model) -> list[list[Result]]:
    """Each query's `k` results by cosine. PyTorch finds them if it runs the model, and where."""
    with progress("Searching", len(queries)) as advance:
        if is_onnx(model):
            cosines, rows = _top_k(queries, gallery, k, advance)
        else:
            from nearkin.kernels.neighbors import top_k_of_arrays

            cosines, rows = top_k_of_arrays(queries, gallery, k, advance, model.module.device)
    return [list(map(Result, *each)) for each in zip(rows.tolist(), cosines.tolist(), strict=True)]


def _top_k(
    queries: Vectors, gallery: Vectors, k: int, advance: Callable[[int], None]
) -> tuple[Vectors, Indices]:
    k = min(k, len(gallery))
    cosines, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    for span in spans(len(queries), max(_FEWEST_QUERIES, _COSINES_AT_A_TIME // len(gallery))):
        for query, row in enumerate(queries[span] @ gallery.T, span.start):
            best = np.flatnonzero(row >= np.partition(row, -k)[-k])
            rows[query] = best[np.argsort(-row[best], kind="stable")[:k]]
            cosines[query] = row[rows[query]]
        advance(span.stop - span.start)
    return cosines, rows
