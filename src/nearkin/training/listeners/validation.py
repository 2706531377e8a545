"""Measuring each model that is announced on the held-out images."""

from nearkin.data.catalog import Catalog
from nearkin.inference.embedding import embed_catalog, inference_images
from nearkin.inference.scoring import compare, score_retrieval
from nearkin.metrics.probe import linear_probe
from nearkin.models.embedder import ModelSpec
from nearkin.progress import log
from nearkin.training.events import Events, Measured, ModelReady, RunEvent, Validated
from nearkin.training.listeners.reviews import require_finite


class Validation:
    def __init__(
        self, events: Events, catalog: Catalog, spec: ModelSpec, cache_bytes: float
    ) -> None:
        self._events = events
        self._catalog = catalog
        self._images = inference_images(catalog, spec, cache_bytes)

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, ModelReady):
            return
        catalog, vectors = embed_catalog(event.model, self._catalog, self._images)
        require_finite(vectors, event.step)
        metrics = score_retrieval(compare((catalog, vectors)))
        log.info(
            f"Validation at step {event.step:,}: Recall@1 {metrics['recall_at_1']:.1%}, "
            f"mAP {metrics['map']:.1%}"
        )
        self._events.announce(Measured(event.step, "validation", metrics))
        self._events.announce(Validated(event.step, event.model, catalog, vectors, metrics))


class ValidationProbe:
    """Fits a linear classifier to half of the validation images, and scores it on the rest."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, Validated):
            accuracy = linear_probe(event.vectors, event.catalog.labels)
            self._events.announce(Measured(event.step, "probe", accuracy))
