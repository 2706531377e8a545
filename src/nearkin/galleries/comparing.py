"""How a new model does on a gallery's own images, beside the one that it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Record
from nearkin.data.columns import MISSING, Category
from nearkin.galleries.backend import Integers, Mask, Vectors, View
from nearkin.metrics.intervals import is_clearly_better, sums_by_identity
from nearkin.models.metadata import ModelMetadata
from nearkin.seeds import generator

_MOST_IMAGES = 1000
_MOST_PER_IDENTITY = 30
_MOST_IDENTITIES_TRIED = 20_000
_FEWEST_IDENTITIES = 5


class Sample(NamedTuple):
    """`is_fair` if neither model trained on its identities."""

    ids: Integers
    is_fair: bool


@dataclass(frozen=True)
class Figures:
    recall_at_1: float
    map: float


@dataclass(frozen=True)
class ModelComparison:
    images: int
    is_fair: bool
    old: Figures
    new: Figures
    is_clearly_worse: bool


def draw_sample(view: View, models: Sequence[ModelMetadata]) -> Sample:
    """Random identities, each with some of its images."""
    random, named = generator("upgrade"), view.labels()
    ids = view.members(random.permutation(sorted(named))[:_MOST_IDENTITIES_TRIED])
    labels = Category.of(named[identity].label for identity in view.identities(ids).tolist())
    is_new = ~np.logical_or(*(model.trained_classes.among(labels.names) for model in models))
    is_fair = bool(is_new.all() or is_new.sum() >= _FEWEST_IDENTITIES)
    is_drawn = labels.shuffled_places(random) < _MOST_PER_IDENTITY
    if is_fair:
        is_drawn &= is_new[labels.codes]
    turns = random.permutation(len(labels.names))[labels.codes[is_drawn]]
    return Sample(np.sort(ids[is_drawn][np.argsort(turns, kind="stable")[:_MOST_IMAGES]]), is_fair)


def compare_models(
    records: Sequence[Record], old: Vectors, new: Vectors, is_fair: bool
) -> ModelComparison | None:
    """Each image searches the others, by `eval`'s rules. None if none has a match there."""
    labels, cameras, groups = (
        Category.of(getattr(record, name) for record in records)
        for name in ("label", "camera", "group")
    )
    is_related = _are_same(labels)
    is_too_easy = np.eye(len(records), dtype=bool) | _are_same(groups)
    if len(cameras.names) > 1:
        is_too_easy |= _are_same(cameras)
    is_match, is_hidden = is_related & ~is_too_easy, is_related & is_too_easy
    scored = is_match.any(1)
    if len(labels.names) < 2 or not scored.any():
        return None

    figures, sums = [], []
    for vectors in (old, new):
        cosines = np.where(is_hidden, -np.inf, vectors @ vectors.T)[scored]
        hits = np.take_along_axis(is_match[scored], np.argsort(-cosines, kind="stable"), axis=1)
        precisions = (hits * hits.cumsum(1) / np.arange(1, len(records) + 1)).sum(1) / hits.sum(1)
        figures.append(Figures(float(hits[:, 0].mean()), float(precisions.mean())))
        sums.append(sums_by_identity(labels.codes[scored], precisions))
    is_worse = figures[1].recall_at_1 < figures[0].recall_at_1 and is_clearly_better(*sums)
    return ModelComparison(len(records), is_fair, figures[0], figures[1], bool(is_worse))


def _are_same(column: Category) -> Mask:
    """(images, images). A missing value is like no other."""
    return np.asarray((column.codes[:, None] == column.codes) & (column.codes != MISSING))


def describe_comparison(comparison: ModelComparison | None) -> str:
    if comparison is None:
        return "The gallery has too few images of the same identities to compare the models."
    old, new = comparison.old, comparison.new
    caution = "" if comparison.is_fair else " A model that trained on them is flattered."
    return (
        f"On {comparison.images:,} enrolled images, Recall@1 goes from {old.recall_at_1:.1%} to "
        f"{new.recall_at_1:.1%}, and mAP from {old.map:.1%} to {new.map:.1%}.{caution}"
    )
