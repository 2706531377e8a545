"""DBSCAN on the k-reciprocal Jaccard distance, as in Cluster-Contrast (Dai et al., 2022)."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from nearkin.clustering.neighborhoods import neighborhood_weights
from nearkin.data.columns import MISSING
from nearkin.kernels.spans import spans
from nearkin.progress import progress

_NEIGHBORS, _AVERAGED = 30, 6  # both count the point itself
_ROWS_PER_BLOCK = 128


def graph_clusters(points: Tensor, eps: float, min_samples: int = 4) -> NDArray[np.int64]:
    """A cluster from 0 for each unit vector, or `MISSING` for an outlier."""
    close = jaccard_graph(neighborhood_weights(points, _NEIGHBORS - 1, _AVERAGED), eps)
    cores = np.flatnonzero(np.diff(close.indptr) >= min_samples)
    to_cores = close[:, cores]
    labels = np.full(len(points), MISSING)
    if len(cores):
        reached = np.diff(to_cores.indptr) > 0
        components = connected_components(to_cores[cores], directed=False)[1]
        labels[reached] = components[to_cores.indices[to_cores.indptr[:-1][reached]]]
    return labels


def jaccard_graph(weights: sparse.csr_array, eps: float) -> sparse.csr_array:
    """(N, N): which rows of `weights` lie within a Jaccard distance of `eps`, below 1."""
    count, by_column, blocks = weights.shape[0], weights.T.tocsr(), []
    least_overlap = 2 * (1 - eps) / (2 - eps)
    with progress("Comparing neighbourhoods", count) as advance:
        for span in spans(count, _ROWS_PER_BLOCK):
            block = weights[span]
            # A row for each weight in the block: the other points' weights on that neighbour.
            shared = by_column[block.indices]
            np.minimum(shared.data, block.data.repeat(np.diff(shared.indptr)), out=shared.data)
            owners = (np.ones(block.nnz, np.float32), np.arange(block.nnz), block.indptr)
            blocks.append(sparse.csr_array(owners) @ shared >= least_overlap)
            advance(span.stop - span.start)
    return sparse.vstack(blocks, format="csr")
