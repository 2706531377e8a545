"""Grouping vectors without being told how many groups there are.

Each point is linked to its nearest ones, and Louvain's method (Blondel et al., 2008) finds the
communities of that graph. The constants were chosen on cows and characters of the training sets.
"""

import math

import networkx
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from nearkin.clustering.neighbor_graph import nearest_rows
from nearkin.progress import log, progress
from nearkin.seeds import generator

Labels = NDArray[np.int64]

_NEIGHBORS = (3, 10)  # the fewest and the most
_SAMPLED_PAIRS = 10_000
_SHARPNESS = 4
_WEAKEST_LINK = 0.1
_LEAST_RESOLUTION = 1.5
_POINTS_PER_RESOLUTION = 300  # or groups would grow with the number of points
_SAME_GROUP = 0.15  # the squared gap between two means, as a share of the variance around them


def find_communities(points: Tensor, seed: int = 0) -> Labels:
    """A group for each unit vector. Groups are numbered from the largest."""
    if len(points) < 2:
        return np.zeros(len(points), np.int64)
    links = _links(points, seed)
    log.info(f"Finding groups among {links.nnz // 2:,} links.")
    resolution = max(_LEAST_RESOLUTION, len(points) / _POINTS_PER_RESOLUTION)
    graph = networkx.from_scipy_sparse_array(links)
    labels = np.empty(len(points), np.int64)
    communities = networkx.community.louvain_communities(graph, resolution=resolution, seed=seed)
    for number, members in enumerate(communities):
        labels[list(members)] = number
    labels = _join_alike(points.cpu().numpy(), labels, links)
    by_size = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(by_size)[labels]


def _links(points: Tensor, seed: int) -> sparse.csr_array:
    """(n, n). A weight is 1 at nearest neighbours' usual cosine, and 0 at that of any pair."""
    count = len(points)
    neighbors = min(count - 1, int(np.clip(round(math.sqrt(count) / 3), *_NEIGHBORS)))
    with progress("Finding neighbours", count) as advance:
        found = nearest_rows(points, points, neighbors + 1, advance)
    cosines, rows = (part.cpu().numpy() for part in found)
    first, second = generator(seed, "pairs").integers(count, size=(2, _SAMPLED_PAIRS))
    unrelated = float((points[first] * points[second]).sum(1).cpu().quantile(0.4))
    usual = float(np.median(cosines[:, 1]))
    nearness = 1 - (usual - cosines) / max(usual - unrelated, 1e-3)
    weights = nearness.clip(0, 1) ** _SHARPNESS
    weights[(weights < _WEAKEST_LINK) | (rows == np.arange(count)[:, None])] = 0
    starts = np.arange(count + 1) * (neighbors + 1)
    directed = sparse.csr_array((weights.ravel(), rows.ravel(), starts), (count, count))
    links = (directed + directed.T) / 2
    links.eliminate_zeros()
    return links


def _join_alike(points: NDArray[np.float32], labels: Labels, links: sparse.csr_array) -> Labels:
    """Louvain cuts up a group of many points. Its pieces have about the same mean."""
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    sizes = np.bincount(labels)
    means = members @ points / sizes[:, None]
    variances = 1 - np.square(means).sum(1)
    first, second = (members @ links @ members.T).nonzero()
    gaps = np.square(means[first] - means[second]).sum(1)
    by_chance = (variances / sizes)[first] + (variances / sizes)[second]
    is_alike = gaps - by_chance <= _SAME_GROUP * np.minimum(variances[first], variances[second])
    alike = sparse.csr_array((is_alike, (first, second)), (len(sizes), len(sizes)))
    alike.eliminate_zeros()
    joined: Labels = connected_components(alike, directed=False)[1][labels]
    return joined
