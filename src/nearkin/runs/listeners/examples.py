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
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.verification import pair_histograms
from nearkin.models.embedder import ImageModel
from nearkin.pages.cards import Card, card
from nearkin.records import JsonObject
from nearkin.runs.results import Results
from nearkin.training.events import Ended, ModelKept, RunEvent

_TRIED_QUERIES = 500
_SHOWN_QUERIES = 4
_RESULTS = 5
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
    examples: JsonObject = _searches(queries, gallery)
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


def _searches(
    queries: EmbeddedCatalog, gallery: EmbeddedCatalog | None
) -> dict[str, list[list[Card]]]:
    """Evenly spaced successes and the worst failures, under the same rules as the metrics."""
    catalog = queries[0]
    searched = (gallery or queries)[0]
    comparison = compare(queries, gallery)
    misses = {}
    tried = catalog.spread(_TRIED_QUERIES)
    for query in tried:
        scores, matches = _scores(comparison, query)
        if len(matches):
            misses[query] = int((scores > scores[matches].max()).sum())
    good = [query for query, count in misses.items() if not count] if misses else tried
    worst = sorted((query for query in misses if misses[query]), key=lambda query: -misses[query])

    def show(query: int) -> list[Card]:
        scores, matches = _scores(comparison, query)
        ranked = [row for row in np.argsort(-scores)[:_RESULTS] if np.isfinite(scores[row])]
        otherwise = "wrong" if misses else ""
        marks = ["right" if row in matches else otherwise for row in ranked]
        found = (
            card(searched, r, f"{scores[r]:.3f} {m}", m) for r, m in zip(ranked, marks, strict=True)
        )
        title = f"Match at rank {misses[query] + 1:,}" if misses.get(query) else "Query"
        return [card(catalog, query, title, "query"), *found]

    return {
        "good" if misses else "unjudged": [
            show(query) for query in good[:: max(1, len(good) // _SHOWN_QUERIES)][:_SHOWN_QUERIES]
        ],
        "worst": [show(query) for query in worst[:_SHOWN_QUERIES]],
    }


def _scores(comparison: Comparison, query: int) -> tuple[Any, Any]:
    scores = comparison.cosines(slice(query, query + 1))[0]
    matches, related = comparison.same_label(query)
    if comparison.gallery is comparison.queries:
        related = np.append(related, query)
    scores[np.setdiff1d(related, matches)] = -np.inf
    return scores, matches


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
