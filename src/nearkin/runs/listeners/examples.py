"""What a report shows of the kept model, saved so that it needs neither the data nor the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.distributed.messages import on_leader
from nearkin.embedding.catalogs import embed_catalog
from nearkin.evaluation.scoring import EmbeddedCatalog, compare
from nearkin.evaluation.validating import Measurement
from nearkin.metrics.verification import pair_histograms
from nearkin.models.embedder import ImageModel
from nearkin.pages.cards import card
from nearkin.records import JsonObject
from nearkin.runs.listeners.searches import all_mistakes, sample_searches
from nearkin.runs.results import Results
from nearkin.training.events import Ended, Judged, ModelKept, RunEvent

_CLASSES = 40
_IMAGES = 600
_MAP_WIDTH = 32
_CLUSTERS = 18
_SHOWN_CLUSTERS = 8
_PER_CLUSTER = 6
_MOST_PAIRED = 3000
_BINS = 128


@dataclass
class Examples:
    """They come from the validation images, or else from a few training images."""

    results: Results
    training: Catalog
    shows_clusters: bool
    _unvalidated: ImageModel | None = None

    def __call__(self, event: RunEvent) -> None:
        match event:
            case ModelKept(measured=Measurement() as measured):
                self._save(measured.queries, measured.gallery)
            case Judged(measured=measured, distractors=distractors):
                results = self.results
                on_leader(
                    lambda: results.save_examples(
                        results.examples | all_mistakes(measured, distractors)
                    )
                )
            case ModelKept():
                self._unvalidated = event.model
            case Ended() if self._unvalidated is not None:
                few = self.training.take(_whole_classes(self.training, _IMAGES, _CLASSES))
                self._save(embed_catalog(self._unvalidated, few), None)

    def _save(self, queries: EmbeddedCatalog, gallery: EmbeddedCatalog | None) -> None:
        save = self.results.save_examples
        on_leader(lambda: save(_find_examples(queries, gallery, self.shows_clusters)))


def _find_examples(
    queries: EmbeddedCatalog, gallery: EmbeddedCatalog | None, clusters: bool
) -> JsonObject:
    """Searches, scores and a map; with `clusters`, groups that use no label."""
    catalog, vectors = queries
    examples: JsonObject = sample_searches(queries, gallery)
    few = _whole_classes(catalog, _MOST_PAIRED, catalog.num_classes)
    counts = pair_histograms(compare((catalog.take(few), vectors[few]), gallery), range(len(few)))
    if counts.any(1).all():
        starts = np.arange(_BINS) * (counts.shape[1] // _BINS)
        examples["scores"] = np.add.reduceat(counts, starts, axis=1).tolist()
    few = _whole_classes(catalog, _IMAGES, _CLASSES)
    mapped = catalog.take(few)
    points = vectors[few].double()
    groups = mapped.labels.codes
    if clusters:
        groups, examples["clusters"] = _clusters(mapped, points)
    left, spreads, _ = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    examples["map"] = [(left * spreads)[:, :_MAP_WIDTH].round(decimals=3).tolist(), groups.tolist()]
    return examples


def _whole_classes(catalog: Catalog, images: int, classes: int) -> Any:
    """Rows spread over the first classes, so that most have a match; any rows without labels."""
    enough = int(np.searchsorted(catalog.labels.counts().cumsum(), images)) + 1
    rows = np.flatnonzero(catalog.labels.codes < min(classes, max(enough, _CLASSES)))
    return rows[np.linspace(0, len(rows) - 1, min(images, len(rows))).round().astype(int)]


def _clusters(catalog: Catalog, points: Tensor) -> tuple[Any, list[JsonObject]]:
    """Ward's method, which suits a few hundred points and needs no other rank."""
    from scipy.cluster.hierarchy import fcluster, linkage

    count = min(_CLUSTERS, max(1, len(points) // 4))
    groups = fcluster(linkage(points.numpy(), "ward"), count, "maxclust") - 1
    shown = []
    for group in np.argsort(-np.bincount(groups), kind="stable")[:_SHOWN_CLUSTERS]:
        rows = np.flatnonzero(groups == group)
        typical = rows[(points[rows] @ points[rows].mean(0)).argsort(descending=True).numpy()]
        shown.append(
            {"size": len(rows), "cards": [card(catalog, r) for r in typical[:_PER_CLUSTER]]}
        )
    return groups, shown
