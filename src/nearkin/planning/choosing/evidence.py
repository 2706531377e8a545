"""How far an untrained backbone gets, on a small labelled sample."""

import numpy as np
import torch.nn.functional as F

from nearkin.data.catalog import Catalog
from nearkin.embedding.catalogs import embed_catalog
from nearkin.evaluation.scoring import has_matches
from nearkin.evaluation.validating import measure
from nearkin.models.embedder import Embedder
from nearkin.seeds import generator

_CLASSES = 32
_PER_CLASS = 8


def _labelled_sample(catalog: Catalog, seed: int) -> Catalog:
    """A few images each of the same number of classes, so that scores compare between sets."""
    random = generator(seed, "evidence")
    classes = random.permutation(np.flatnonzero(catalog.labels.counts() > 1))[:_CLASSES]
    is_taken = catalog.labels.shuffled_places(random) < _PER_CLASS
    return catalog.take(np.flatnonzero(is_taken & np.isin(catalog.labels.codes, classes)))


def untrained_map(embedder: Embedder, catalog: Catalog, seed: int) -> float | None:
    """The mAP of its centred features, or None if no image has a match. Collective."""
    sample = _labelled_sample(catalog, seed)
    if sample.num_classes < 2 or not has_matches(sample):
        return None
    readable, vectors = embed_catalog(embedder, sample)
    if not has_matches(readable):
        return None
    return measure((readable, F.normalize(vectors - vectors.mean(0)))).metrics.map
