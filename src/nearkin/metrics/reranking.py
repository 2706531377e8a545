"""k-reciprocal re-ranking (Zhong et al., 2017) on sparse rows."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from nearkin.data.columns import Indices
from nearkin.errors import require
from nearkin.kernels.neighbors import top_k
from nearkin.kernels.products import row_products
from nearkin.kernels.tiles import spans, tile_rows
from nearkin.metrics.comparison import Scores, unit_vectors
from nearkin.progress import progress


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


def neighborhood_weights(points: Tensor, k1: int, k2: int) -> sparse.csr_array:
    """(N, N): each unit vector as a distribution over its expanded reciprocal neighbours."""
    neighbors = _neighbors(points, max(k1 + 1, k2))
    near = _reciprocal(neighbors[:, : k1 + 1])
    nearer = _reciprocal(neighbors[:, : round(k1 / 2) + 1])
    # A neighbour brings its own smaller set along if over two thirds of that is already here.
    joins = (near @ nearer.T).multiply(near).tocsr()
    joins.data = (3 * joins.data > 2 * np.diff(nearer.indptr)[joins.indices]).astype(np.float32)
    joins.eliminate_zeros()
    weights = (near + joins @ nearer).tocsr()

    rows = np.repeat(np.arange(len(points)), np.diff(weights.indptr))
    for span in spans(weights.nnz, tile_rows(points.shape[1], points.device)):
        cosines = torch.linalg.vecdot(points[rows[span]], points[weights.indices[span]])
        weights.data[span] = (2 * cosines - 2).exp().cpu().numpy()
    weights.data /= weights.sum(1)[rows]
    averaged = neighbors[:, :k2]
    return (_adjacency(averaged) @ weights).tocsr() / averaged.shape[1]


def _neighbors(points: Tensor, count: int) -> Indices:
    """(N, count), nearest first. Each point leads its own list, even among exact copies."""
    with progress("Finding neighbours", len(points)) as advance:
        neighbors = top_k(points, points, count, advance)[1].cpu().numpy()
    own = np.arange(len(points))
    neighbors[own, (neighbors == own[:, None]).argmax(1)] = neighbors[:, 0]
    neighbors[:, 0] = own
    return neighbors


def _adjacency(neighbors: Indices) -> sparse.csr_array:
    count, width = neighbors.shape
    layout = np.ones(neighbors.size, np.float32), neighbors.flatten(), np.arange(count + 1) * width
    return sparse.csr_array(layout, shape=(count, count))


def _reciprocal(neighbors: Indices) -> sparse.csr_array:
    adjacency = _adjacency(neighbors)
    return adjacency.multiply(adjacency.T).tocsr()
