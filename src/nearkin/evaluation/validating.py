"""Measuring a model on a run's validation images."""

from dataclasses import dataclass

import numpy as np
import torch

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split
from nearkin.embedding.catalogs import embed_catalog
from nearkin.embedding.loop import inference_images
from nearkin.evaluation.scoring import EmbeddedCatalog, compare, count_pairs, rank_all
from nearkin.galleries.deciding.calibration import Calibration
from nearkin.galleries.deciding.unenrolled import calibrate_held_out
from nearkin.kernels.hardware import CPU
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.rankings import Rankings
from nearkin.metrics.retrieval import RetrievalMetrics, summarise
from nearkin.metrics.verification import PairRates
from nearkin.models.embedder import ImageModel
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import TrainedClasses

_FEWEST_TO_CALIBRATE = 2  # classes


@dataclass(frozen=True)
class Measurement:
    """`gallery` is None if the queries searched each other."""

    queries: EmbeddedCatalog
    gallery: EmbeddedCatalog | None
    comparison: Comparison
    rankings: Rankings
    metrics: RetrievalMetrics

    def fit_pair_threshold(
        self, false_accept_rate: float, trained: TrainedClasses, warn: bool
    ) -> PairRates | None:
        """On the classes that were never trained on, as others would flatter it. Collective."""
        queries = _untrained(self.queries, trained)
        gallery = self.gallery and _untrained(self.gallery, trained)
        if any(
            side[0].num_classes < _FEWEST_TO_CALIBRATE for side in (queries, gallery or queries)
        ):
            return None
        pairs = count_pairs(compare(queries, gallery))
        if warn:
            pairs.warn_if_too_few(false_accept_rate)
        threshold = pairs.threshold_for(false_accept_rate)
        return pairs.rates_at(threshold) if pairs.has_both_kinds else None

    def calibrate(self, trained: TrainedClasses) -> Calibration | None:
        """That of a gallery of all these images whose classes were never trained on."""
        catalogs, vectors = zip(*filter(None, (self.queries, self.gallery)), strict=True)
        joined = torch.cat(vectors).numpy()
        return calibrate_held_out(Catalog.concatenate(catalogs), joined, trained)


class ValidationImages:
    """The held-out queries and any gallery, decoded once for as many as fit `cache_bytes`."""

    def __init__(self, split: Split, spec: ModelSpec, cache_bytes: float = 0) -> None:
        catalogs = [side for side in (split.validation, split.gallery) if side is not None]
        bytes_per_image = cache_bytes / sum(map(len, catalogs))
        self._sides = [
            (side, inference_images(side, spec, bytes_per_image * len(side))) for side in catalogs
        ]

    def embed(self, model: ImageModel) -> list[EmbeddedCatalog]:
        """Collective."""
        return [embed_catalog(model, catalog, images) for catalog, images in self._sides]

    def measure(self, model: ImageModel) -> Measurement:
        """Collective."""
        return measure(*self.embed(model), device=model.device)


def measure(
    queries: EmbeddedCatalog, gallery: EmbeddedCatalog | None = None, *, device: torch.device = CPU
) -> Measurement:
    """Collective."""
    comparison = compare(queries, gallery, device=device)
    rankings = rank_all(comparison)
    return Measurement(queries, gallery, comparison, rankings, summarise(comparison, rankings))


def count_trained(catalog: Catalog, trained: TrainedClasses) -> int:
    """How many of a catalog's classes a model has trained on, going by their names."""
    return int(trained.among(catalog.labels.names).sum())


def _untrained(side: EmbeddedCatalog, trained: TrainedClasses) -> EmbeddedCatalog:
    catalog, vectors = side
    is_trained = trained.among(catalog.labels.names)
    if not is_trained.any():
        return side
    rows = np.flatnonzero(~np.append(is_trained, False)[catalog.labels.codes])
    return catalog.take(rows), vectors[rows]
