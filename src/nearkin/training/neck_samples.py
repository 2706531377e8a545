"""What a neck is fitted to: a sample of images, and how images of one thing differ."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.kernels.tiles import sums_by_label
from nearkin.seeds import generator

_FEWEST_PER_CLASS = 4
_FEWEST_DEVIATIONS = 8
_NEIGHBORS = 10


def sample_by_class(catalog: Catalog, images: int, seed: int) -> Catalog:
    """A few images of every class if that is affordable, and otherwise of some of them."""
    random = generator(seed, "starting sample")
    codes = catalog.labels.codes
    per_class = max(_FEWEST_PER_CLASS, images // catalog.num_classes)
    is_taken = (catalog.labels.shuffled_places(random) < per_class) & (codes != MISSING)
    if catalog.num_classes > images:
        classes = random.choice(catalog.num_classes, images // _FEWEST_PER_CLASS, replace=False)
        is_taken &= np.isin(codes, classes)
    return catalog.take(np.flatnonzero(is_taken))


def class_deviations(features: Tensor, labels: NDArray[np.integer]) -> Tensor | None:
    """Each labelled row less its class's mean, or None if too few classes have two images."""
    is_used = torch.from_numpy(labels != MISSING) & features.any(1)  # unreadable images give zeros
    features = features[is_used]
    _, codes, counts = torch.from_numpy(labels)[is_used].unique(True, True, True)
    if len(features) - len(counts) < _FEWEST_DEVIATIONS:
        return None
    means = sums_by_label(features, codes, len(counts)) / counts[:, None]
    deviations: Tensor = features - means[codes]
    return deviations[counts[codes] > 1]


def neighbor_deviations(features: Tensor, embeddings: Tensor) -> Tensor | None:
    """Without labels: each row less the mean of its mutual nearest neighbours by `embeddings`."""
    if len(features) <= 2 * _NEIGHBORS:
        return None
    nearest = nearest_others(embeddings, _NEIGHBORS)  # (n, neighbours)
    is_mutual = (nearest[nearest] == torch.arange(len(features))[:, None, None]).any(2)
    weights = is_mutual / is_mutual.sum(1, keepdim=True).clamp_min(1)
    means = F.embedding_bag(nearest, features, per_sample_weights=weights, mode="sum")
    return (features - means)[is_mutual.any(1)]
