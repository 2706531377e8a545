"""Measuring a finished model against the original that it imitates."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.embedding.catalogs import embed_catalog
from nearkin.evaluation.scoring import EmbeddedCatalog, rank_all
from nearkin.evaluation.validating import Measurement, ValidationImages
from nearkin.kernels.neighbors import top_k
from nearkin.metrics.health import shared_neighbors
from nearkin.metrics.intervals import is_clearly_better
from nearkin.metrics.retrieval import identity_sums, summarise
from nearkin.models.agreement import Agreement, doubt_about
from nearkin.models.embedder import ImageModel
from nearkin.models.metadata import ModelMetadata
from nearkin.planning.plan import Plan
from nearkin.progress import log
from nearkin.runs.outcomes import Point, RecallChange

_NEIGHBORS = 10
_MOST_COMPARED = 2048
_TRAINING_IMAGES = 256


class Judged(NamedTuple):
    """A model's embeddings of the images that judge it, and its scores if those validate."""

    embedded: EmbeddedCatalog
    measured: Measurement | None


def judge(plan: Plan[Any], model: ImageModel) -> Judged:
    """On the validation images, those set aside, or else some that trained. Collective."""
    if plan.split.validation is not None:
        measured = ValidationImages(plan.split, model.spec).measure(model)
        return Judged(measured.queries, measured)
    images = plan.checked
    if images is None:
        images = plan.split.training.take(np.array(plan.split.training.spread(_TRAINING_IMAGES)))
    return Judged(embed_catalog(model, images), None)


def measure_agreement(plan: Plan[Any], ours: Judged, original: Judged) -> Agreement:
    """What a model file stores as its `agreement`. It warns if that falls short. Collective."""
    assert plan.original is not None
    is_held_out = plan.split.validation is not None or plan.checked is not None
    agreement = Agreement(images=len(ours.embedded[1]), is_held_out=is_held_out)
    agreement |= _compare_vectors(ours.embedded[1], original.embedded[1])
    if ours.measured is not None and original.measured is not None:
        agreement |= _search_gallery(ours.measured, original.measured)
    if plan.original.agreement is not None:
        agreement["inherited"] = plan.original.agreement
    if doubt := doubt_about(agreement):
        fix = "Train for longer" if is_held_out else "Give --check-images"
        log.warning(f"{doubt} {fix}, or embed the gallery again with this model.")
    return agreement


def change_in_recall(ours: Measurement, original: Measurement) -> RecallChange:
    new, old = (identity_sums(x.comparison, x.rankings, "recall_at_1") for x in (ours, original))
    points = 100 * (ours.metrics.recall_at_1 - original.metrics.recall_at_1)
    return RecallChange(points, is_clearly_better(new, old) or is_clearly_better(old, new))


def point_of(name: str, judged: Judged, size: int, speed: float, runtime: str) -> Point:
    if judged.measured is None:
        return Point(name, size, speed, runtime)
    metrics, labels = judged.measured.metrics, judged.measured.queries[0].labels
    classes = repr([labels.names.tolist(), labels.counts().tolist(), metrics.queries])
    images = hashlib.sha256(classes.encode()).hexdigest()[:16]
    return Point(
        name, size, speed, runtime, metrics.recall_at_1, metrics.recall_at_1_interval, images
    )


def warn_of_no_threshold(original: ModelMetadata, ours: ModelMetadata) -> None:
    if original.calibration and not ours.calibration:
        log.warning(
            'The new model has no match threshold, so `search` cannot answer "unknown": setting '
            "one takes classes that the original never trained on, and none were held out here. "
            "Give such classes as --validate, or the original's own DATA without --holdout. If the "
            "original was refitted, start from its validated.safetensors."
        )


def _compare_vectors(ours: Tensor, theirs: Tensor) -> Agreement:
    cosine = float((ours * theirs).sum(1).mean())
    rows = torch.linspace(0, len(ours) - 1, min(len(ours), _MOST_COMPARED)).long()
    ours, theirs = ours[rows], theirs[rows]
    count = min(_NEIGHBORS, len(rows) // 4) or 1
    wanted = nearest_others(theirs, count)
    found = top_k(ours, theirs, count + 1)[1]
    is_self = found == torch.arange(len(rows))[:, None]
    others = found.gather(1, is_self.int().argsort(dim=1, stable=True))[:, :-1]
    return {
        "cosine_to_original": cosine,
        "neighbors_kept": shared_neighbors(wanted, nearest_others(ours, count)),
        "neighbors_found": shared_neighbors(wanted, others),
    }


def _search_gallery(ours: Measurement, original: Measurement) -> Agreement:
    """Our queries search the original's embeddings. No image may find itself."""
    comparison = original.comparison
    groups = comparison.groups
    if original.gallery is None:
        own = np.arange(len(groups[0]), dtype=np.int32) + groups[0].max() + 1
        groups = (np.where(groups[0] < 0, own, groups[0]),) * 2
    crossed = dataclasses.replace(comparison, queries=ours.comparison.queries, groups=groups)
    rankings = rank_all(crossed)
    metrics = summarise(crossed, rankings)
    return {
        "recall_at_1": metrics.recall_at_1,
        "map": metrics.map,
        "original_recall_at_1": original.metrics.recall_at_1,
        "is_loss_beyond_noise": is_clearly_better(
            identity_sums(comparison, original.rankings, "recall_at_1"),
            identity_sums(crossed, rankings, "recall_at_1"),
        ),
    }
