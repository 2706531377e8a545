"""Measuring each model that is announced on the held-out images."""

from dataclasses import dataclass

from nearkin.evaluation.validating import ValidationImages, measure
from nearkin.metrics.probe import linear_probe
from nearkin.progress import log
from nearkin.records import as_dict
from nearkin.runs.listeners.reviews import require_finite
from nearkin.training.events import Events, Measured, ModelReady, RunEvent, Validated
from nearkin.wording import with_interval


@dataclass
class Validation:
    events: Events
    images: ValidationImages

    def __call__(self, event: RunEvent) -> None:
        if not isinstance(event, ModelReady):
            return
        sides = self.images.embed(event.model)
        for _, vectors in sides:
            require_finite(vectors, event.step)
        measured = measure(*sides)
        metrics = as_dict(measured.metrics)
        log.info(
            f"Validation at step {event.step:,}: Recall@1 {with_interval(metrics, 'recall_at_1')}, "
            f"mAP {with_interval(metrics, 'map')}"
        )
        self.events.announce(Measured(event.step, "validation", metrics))
        self.events.announce(Validated(event.step, event.model, measured))


@dataclass
class ValidationProbe:
    """Fits a linear classifier to half of the validation images, and scores it on the rest."""

    events: Events

    def __call__(self, event: RunEvent) -> None:
        if isinstance(event, Validated):
            catalog, vectors = event.measured.queries
            self.events.announce(
                Measured(event.step, "probe", linear_probe(vectors, catalog.labels))
            )
