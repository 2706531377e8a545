"""From clusters to classes that a head can train on. `MISSING` marks an image without one."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from nearkin.clustering.points import gathered
from nearkin.data.columns import MISSING, Indices
from nearkin.distributed.collectives import all_sum
from nearkin.kernels.tiles import sums_by_label, unit_rows

_VOTES_TO_JOIN, _AGREEMENT_TO_JOIN = 3, 2 / 3


def kmeans_labels(
    vectors: Tensor, clusters: int, seed: int, device: torch.device
) -> tuple[NDArray[np.int64], Tensor]:
    """All ranks' labels and the unit centres, from this rank's rows. Zero rows get no label."""
    from nearkin.clustering.kmeans import KMeans  # scikit-learn is slow to import

    has_direction = vectors.any(1)
    usable = vectors if has_direction.all() else vectors[has_direction]
    kmeans = KMeans(clusters, random_state=seed, device=device.type).fit(usable)
    labels = torch.full((len(vectors),), MISSING)
    labels[has_direction.cpu()] = torch.from_numpy(kmeans.labels_)
    return gathered(labels).numpy(), torch.from_numpy(kmeans.cluster_centers_)


def as_classes(clusters: Indices, known: Indices) -> NDArray[np.int64]:
    """Known labels stay. Other images join their cluster's known class, or form new ones after it.

    A cluster is a known class's if two thirds of its labelled images are that class's, and they
    number three or half of the class. New classes of one image are dropped: they teach nothing.
    """
    labels, known_classes = known.astype(np.int64), int(known.max()) + 1
    is_free = (known == MISSING) & (clusters != MISSING)
    if not is_free.any():
        return labels
    classes = np.full(int(clusters.max()) + 1, MISSING)
    if known_classes:
        votes = _contingency(clusters, known).tocoo()
        class_sizes = np.bincount(known[known != MISSING])
        wins = votes.data >= np.minimum(_VOTES_TO_JOIN, class_sizes[votes.col] / 2)
        wins &= votes.data >= _AGREEMENT_TO_JOIN * votes.sum(1)[votes.row]
        classes[votes.row[wins]] = votes.col[wins]
    is_new = (classes == MISSING) & (np.bincount(clusters[is_free], minlength=len(classes)) > 1)
    classes[is_new] = known_classes + np.arange(is_new.sum())
    labels[is_free] = classes[clusters[is_free]]
    return labels


def class_means(vectors: Tensor, labels: Indices, classes: int) -> Tensor:
    """(classes, d): each class's unit mean, from this rank's rows and their labels. Collective."""
    return unit_rows(all_sum(sums_by_label(vectors, torch.from_numpy(labels), classes)))


def describe_labels(labels: Indices, earlier: Indices) -> dict[str, float]:
    """The spread of class sizes, and the agreement with the round before if there was one."""
    sizes = np.bincount(labels[labels != MISSING])
    sizes = sizes[sizes > 0]
    metrics = {
        "clusters": len(sizes),
        "median_size": float(np.median(sizes)),
        "largest_share": float(sizes.max() / len(labels)),
        "unassigned_share": float((labels == MISSING).mean()),
    }
    if (both := (labels != MISSING) & (earlier != MISSING)).any():
        from sklearn.metrics import adjusted_rand_score  # slow to import

        metrics["agreement"] = float(adjusted_rand_score(labels[both], earlier[both]))
    return metrics


def _contingency(rows: Indices, columns: Indices) -> sparse.csr_array:
    both = (rows != MISSING) & (columns != MISSING)
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    return sparse.csr_array((np.ones(both.sum()), (rows[both], columns[both])), shape=shape)
