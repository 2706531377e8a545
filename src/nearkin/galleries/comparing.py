"""How a new model does on a gallery's own images, beside the one that it has."""

from typing import Any, NamedTuple

import numpy as np
import torch

from nearkin.data.columns import Category
from nearkin.distributed.ranks import alone
from nearkin.evaluation.scoring import compare, has_matches, rank_all
from nearkin.galleries.originals import catalog_of
from nearkin.galleries.rows import Integers, Vectors
from nearkin.galleries.snapshot import Snapshot
from nearkin.metrics.intervals import is_clearly_better
from nearkin.metrics.retrieval import identity_sums
from nearkin.models.metadata import ModelMetadata
from nearkin.seeds import generator

_MOST_IMAGES = 1000
_MOST_PER_IDENTITY = 30
_MOST_IDENTITIES_TRIED = 20_000
_FEWEST_IDENTITIES = 5


class Sample(NamedTuple):
    """`is_fair` if neither model trained on its identities."""

    rows: Integers
    is_fair: bool


def draw_sample(snapshot: Snapshot, new: ModelMetadata) -> Sample:
    """Random identities, each with some of its images."""
    index = snapshot.index
    random = generator("upgrade")
    rows = index.live_rows
    chosen = random.permutation(np.unique(index.identities[rows]))[:_MOST_IDENTITIES_TRIED]
    rows = rows[np.isin(index.identities[rows], chosen)]
    labels = Category.of(index.records["label"].take(rows).to_pylist())
    models = (snapshot.encoder().metadata, new)
    is_new = ~np.logical_or(*(model.trained_classes.among(labels.names) for model in models))
    is_fair = bool(is_new.all() or is_new.sum() >= _FEWEST_IDENTITIES)
    is_drawn = labels.shuffled_places(random) < _MOST_PER_IDENTITY
    if is_fair:
        is_drawn &= is_new[labels.codes]
    turns = random.permutation(len(labels.names))[labels.codes[is_drawn]]
    return Sample(rows[is_drawn][np.argsort(turns, kind="stable")[:_MOST_IMAGES]], is_fair)


def compare_models(snapshot: Snapshot, sample: Sample, new: Vectors) -> dict[str, Any] | None:
    """Each image searches the others outside its group. None if none has a match there."""
    catalog = catalog_of(snapshot, sample.rows)
    if catalog.num_classes < 2 or not has_matches(catalog):
        return None
    figures: dict[str, Any] = {"images": len(catalog), "is_fair": sample.is_fair}
    precisions = {}
    for name, vectors in {"old": snapshot.index.vectors_at(sample.rows), "new": new}.items():
        comparison = compare((catalog, torch.from_numpy(vectors)))
        with alone():
            rankings = rank_all(comparison)
        scored = rankings.is_scored
        figures[name] = {key: float(rankings[key][scored].mean()) for key in ("recall_at_1", "map")}
        precisions[name] = identity_sums(comparison, rankings, "map")
    loses_recall = figures["new"]["recall_at_1"] < figures["old"]["recall_at_1"]
    is_worse = loses_recall and is_clearly_better(precisions["old"], precisions["new"])
    return figures | {"is_clearly_worse": bool(is_worse)}


def describe_comparison(figures: dict[str, Any] | None) -> str:
    if figures is None:
        return "The gallery has too few images of the same identities to compare the models."
    old, new = figures["old"], figures["new"]
    caution = "" if figures["is_fair"] else " A model that trained on them is flattered."
    return (
        f"On {figures['images']:,} enrolled images, Recall@1 goes from {old['recall_at_1']:.1%} to "
        f"{new['recall_at_1']:.1%}, and mAP from {old['map']:.1%} to {new['map']:.1%}.{caution}"
    )
