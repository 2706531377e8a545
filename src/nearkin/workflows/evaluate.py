"""Measure a model on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, name_of_data, read_evaluation
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import skipped_rows
from nearkin.distributed.collectives import failing_together
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.inference.embedding import embed_catalog
from nearkin.inference.grouping import warn_of_bursts, with_groups
from nearkin.inference.model import Model, ModelLike, check_threshold, load, prefix, prefix_width
from nearkin.inference.scoring import compare, count_pairs, has_matches, rank_all
from nearkin.inference.validating import count_trained
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.rankings import METRIC_NAMES
from nearkin.metrics.reranking import Reranker
from nearkin.metrics.retrieval import summarise
from nearkin.metrics.strangers import find_strangers, stranger_metrics
from nearkin.metrics.verification import FALSE_ACCEPT_RATES, check_rate
from nearkin.progress import log
from nearkin.settings.values import ColumnNames

_UNSCORED = (*METRIC_NAMES, "recall_at_1_interval", "map_interval", "chance_recall_at_1")


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    gallery: Data | None = None,
    rerank: bool = False,
    verify: bool = False,
    false_accept_rates: Sequence[float] | None = None,
    threshold: float | None = None,
    size: int | str | Size | None = None,
    dim: int | None = None,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
    processes: int = 1,
) -> dict[str, Any]:
    """Measure how well a model finds images with the same label.

    Args:
        model: a `Model`, or anything that `load` opens.
        data: the queries. If it has query and gallery parts, those are used.
        gallery: what the queries search. Without one, each image queries the others.
        rerank: rank by k-reciprocal distance.
        verify: add `verification`: the error rates of telling pairs apart.
        false_accept_rates: verify at these rates, instead of 0.01 and 0.001.
        threshold: the cosine from which a query is given a name. By default, the model's.
        dim: use only this many first features.

    Returns:
        What `retrieval_metrics` gives. If some queries' labels are not in the gallery, also
        `strangers`, `strangers_accepted`, `named_right` and `stranger_curve`.
    """
    check_threshold(threshold)
    rates = false_accept_rates or (FALSE_ACCEPT_RATES if verify else ())
    evaluation = _Evaluation(
        model=model,
        data=data,
        gallery=gallery,
        options=ReadOptions.parse(columns, images, unknown_labels, encoding),
        rerank=rerank,
        rates=list(map(check_rate, rates)),
        threshold=threshold,
        size=size,
        dim=dim,
        device=device,
    )
    return run_on_processes(processes, evaluation)


@dataclass(frozen=True)
class _Evaluation:
    model: ModelLike
    data: Data
    gallery: Data | None
    options: ReadOptions
    rerank: bool
    rates: list[float]
    threshold: float | None
    size: int | str | Size | None
    dim: int | None
    device: str

    def __call__(self) -> dict[str, Any]:
        join(self.device)
        catalogs = self._read()
        with failing_together():
            model = load(self.model, size=self.size, device=self.device)
        dim = prefix_width(self.dim, model.dim)
        embedded = [embed_catalog(model.module, catalog) for catalog in catalogs]
        sides = [(readable, prefix(vectors, dim)) for readable, vectors in embedded]
        comparison = compare(*sides)
        models_threshold = model.threshold if dim == model.dim else None  # a prefix has others
        metrics = self._score(comparison, models_threshold)
        _warn_of_trained_classes(model, catalogs[0])
        if len(sides) == 1:
            warn_of_bursts(*sides[0])
        if skipped := skipped_rows([catalog.skipped for catalog in catalogs]):
            metrics["skipped_images"] = dict(skipped)
        if self.rates:
            pairs = count_pairs(comparison)
            metrics["verification"] = pairs.summarise(self.rates)
            if models_threshold is not None:
                metrics["verification"]["at_model_threshold"] = pairs.rates_at(models_threshold)
        return metrics

    def _read(self) -> list[Catalog]:
        with failing_together():
            queries, gallery = read_evaluation(self.data, self.gallery, self.options)
        catalogs = with_groups(queries, gallery)
        require(
            has_matches(*catalogs) or _has_strangers(queries, gallery),
            f"No image in {name_of_data(self.data)} has a possible match. Evaluation needs labels "
            "(class folders or a label column) that several images share, from different cameras "
            "and groups if those are given.",
        )
        return catalogs

    def _score(self, comparison: Comparison, models_threshold: float | None) -> dict[str, Any]:
        by_cosine = None if self.rerank else rank_all(comparison)
        rankings = by_cosine or rank_all(
            comparison, Reranker(comparison.queries, comparison.gallery).similarities
        )
        has_strangers = find_strangers(comparison).any()
        if not has_strangers and self.threshold is not None:
            log.warning("Every query's label is in the gallery, so --threshold is not used.")
        if not has_strangers:
            return summarise(comparison, rankings)
        if rankings.is_scored.any():
            metrics = summarise(comparison, rankings)
        else:
            log.warning("No query's label is in the gallery, so all are scored as strangers.")
            count = len(comparison.queries)
            metrics = dict.fromkeys(_UNSCORED) | {"queries": 0, "skipped_queries": count}
        threshold = models_threshold if self.threshold is None else self.threshold
        metrics |= stranger_metrics(comparison, by_cosine or rank_all(comparison), threshold)
        metrics["skipped_queries"] -= metrics["strangers"]
        return metrics


def _has_strangers(queries: Catalog, gallery: Catalog | None) -> bool:
    if gallery is None or gallery.num_classes == 0:
        return False
    asked, searched = queries.labelled().labels.codes_beside(gallery.labels)
    return not np.isin(asked, searched).all()


def _warn_of_trained_classes(model: Model, queries: Catalog) -> None:
    if count := count_trained(queries, model.metadata.trained_classes):
        log.warning(
            f"The model trained on {count:,} of these {queries.num_classes:,} classes, going by "
            "their names. Classes that it never trained on will score lower."
        )
