"""Validation, and the choice of which model a run keeps."""

from collections.abc import Callable

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import Split
from nearkin.distributed.collectives import on_leader
from nearkin.errors import Diverged
from nearkin.inference.passes import embed_catalog, inference_images
from nearkin.inference.scoring import calibrate, compare, score_retrieval
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.probe import linear_probe
from nearkin.models.embedder import Embedder
from nearkin.models.model_file import ModelFacts, read_description, save_model, space_id_of
from nearkin.progress import log
from nearkin.settings.train import TrainSettings
from nearkin.training.method import Method
from nearkin.training.run_folder import RunFolder


class ModelKeeper:
    """Keeps the model with the best validation mAP in the run folder; or, with no data, the last.

    The model file carries its own score, so a resumed run compares with what is really there.
    `on_keep` is called on rank 0 with the validation images and the kept model's embeddings.
    """

    def __init__(
        self,
        run: RunFolder,
        method: Method,
        split: Split,
        settings: TrainSettings,
        cache_bytes: float,
        on_keep: Callable[[Catalog, Tensor], None],
    ) -> None:
        self._run, self._method, self._split = run, method, split
        self._settings, self._on_keep = settings, on_keep
        catalog, spec = split.validation, method.embedder.spec
        self._images = inference_images(catalog, spec, cache_bytes) if catalog else None

    @property
    def validates(self) -> bool:
        return self._images is not None

    def review(self, step: int) -> None:
        """Validate the model as it is now, and keep it if it is the best. Collective."""
        self.check_finite(step)
        if health := self._method.health():
            on_leader(lambda: self._run.append_metrics({"after_step": step, "health": health}))
        catalog, model = self._split.validation, self._method.finished_model()
        if catalog is None or self._images is None:
            on_leader(lambda: self._save(model, step))
            return
        catalog, vectors = embed_catalog(model, catalog, self._images)
        _require_finite(vectors, step)
        comparison = compare((catalog, vectors))
        metrics = score_retrieval(comparison)
        log.info(
            f"Validation at step {step:,}: Recall@1 {metrics['recall_at_1']:.1%}, "
            f"mAP {metrics['map']:.1%}"
        )
        line = {"after_step": step, "validation": metrics}
        if self._settings.probe:
            line["probe"] = linear_probe(vectors, catalog.labels)
        on_leader(lambda: self._run.append_metrics(line))
        if self._method.is_staged or metrics["map"] > on_leader(self._best_map):
            calibration = self._calibrate(comparison, warn=step == 0)
            on_leader(lambda: self._save(model, step, metrics, calibration))
            on_leader(lambda: self._on_keep(catalog, vectors))

    @torch.no_grad()
    def check_finite(self, step: int) -> None:
        """Raise if the weights are past saving, which the step's own loss cannot show."""
        embedder = self._method.embedder.eval()
        grey = torch.full((1, 3, *embedder.spec.size), 0.5, device=embedder.device)
        _require_finite(embedder.project(embedder.features(grey)).norm(), step)

    def _best_map(self) -> float:
        validation = (
            read_description(self._run.model)[1].validation if self._run.model.exists() else None
        )
        return validation["map"] if validation else -1.0

    def _calibrate(self, comparison: Comparison, warn: bool) -> dict[str, float] | None:
        """Classes that were trained on would flatter a threshold, and a staged run's may be."""
        if self._split.kind == "images" or self._method.is_staged:
            return None
        return calibrate(comparison, self._settings.false_accept_rate, warn)

    def _save(
        self,
        model: Embedder,
        step: int,
        validation: dict[str, float] | None = None,
        calibration: dict[str, float] | None = None,
    ) -> None:
        facts = ModelFacts(
            self._method.space_id or space_id_of(model), step, validation, calibration
        )
        save_model(self._run.model, model, facts)


def _require_finite(values: Tensor, step: int) -> None:
    if not values.isfinite().all():
        raise Diverged(f"After step {step} the model's embeddings are not finite.")
