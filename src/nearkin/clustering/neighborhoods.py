"""k-reciprocal neighbourhoods (Zhong et al., 2017), for re-ranking and graph clustering."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from nearkin.clustering.neighbor_graph import nearest_rows
from nearkin.data.columns import Indices
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows
from nearkin.progress import progress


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
        neighbors = nearest_rows(points, points, count, advance)[1].cpu().numpy()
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
