"""k-reciprocal re-ranking (Zhong et al., 2017) on sparse rows."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from nearkin.clustering.neighborhoods import neighborhood_weights
from nearkin.errors import require
from nearkin.kernels.products import row_products
from nearkin.metrics.comparison import Scores, unit_vectors


class Reranker:
    """Scores each query by how much of its neighbourhood a gallery item shares.

    Args:
        gallery: None, or the queries themselves, if each query meets the others.
        k1: neighbours that can be reciprocal, beside the point itself.
        k2: points, itself included, whose neighbourhoods are averaged into each point's.
        cosine_weight: the share of the plain cosine in the result.
        device: where vectors are multiplied.
    """

    def __init__(
        self,
        queries: ArrayLike,
        gallery: ArrayLike | None = None,
        *,
        k1: int = 20,
        k2: int = 6,
        cosine_weight: float = 0.3,
        device: torch.device | str = "cpu",
    ) -> None:
        require(k1 >= 1 and k2 >= 1, f"k1 and k2 must be at least 1; got {k1} and {k2}.")
        require(0 <= cosine_weight <= 1, f"cosine_weight must be in [0, 1]; got {cosine_weight}.")
        points = self._queries = self._gallery = unit_vectors("queries", queries)
        if gallery is not None and gallery is not queries:
            self._gallery = unit_vectors("gallery", gallery)
            require(points.shape[1] == self._gallery.shape[1], "The widths must be equal.")
            points = torch.cat([self._queries, self._gallery])
        self._cosine_weight = cosine_weight
        self._gallery = self._gallery.to(device)
        weights = neighborhood_weights(points.to(device), k1, k2)
        self._query_weights = weights[: len(self._queries)]
        self._gallery_weights = weights[len(points) - len(self._gallery) :].tocsc()

    def similarities(self, queries: slice = slice(None)) -> Scores:
        """1 − the re-ranked distance; (these queries, gallery)."""
        units = self._queries[queries].to(self._gallery.device)
        scores = row_products(units, self._gallery).cpu().numpy()
        scores *= self._cosine_weight
        asked = self._query_weights[queries]
        for row, start, stop in zip(scores, asked.indptr, asked.indptr[1:], strict=False):
            # Only gallery items that share a neighbour with the query can overlap with it.
            shared = self._gallery_weights[:, asked.indices[start:stop]]
            minima = np.minimum(shared.data, asked.data[start:stop].repeat(np.diff(shared.indptr)))
            overlap = np.bincount(shared.indices, minima, len(row)).astype(np.float32)
            row += (1 - self._cosine_weight) * overlap / (2 - overlap)
        return scores
