"""Measure a model on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import loading_with
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, name_of_data, read_catalog, read_evaluation
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.stored import root_text
from nearkin.data.skipped import skipped_rows
from nearkin.distributed.launch import join_if_launched, run_on_processes
from nearkin.distributed.messages import failing_together, on_leader
from nearkin.embedding.catalogs import embed_catalog
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.model import Model, ModelLike, load
from nearkin.embedding.sizes import prefix, prefix_width
from nearkin.embedding.torch_encoder import device_beside
from nearkin.errors import require, require_cosine
from nearkin.evaluation.detail_scoring import (
    rank_against_gallery,
    rank_among_themselves,
)
from nearkin.evaluation.grouping import warn_of_bursts, with_capture_days, with_groups
from nearkin.evaluation.naming import (
    DecisionMetrics,
    enrolled_namer,
    measure_decision,
    unenrolled_namer,
)
from nearkin.evaluation.results import Evaluation, effect_of_details, summarise_known
from nearkin.evaluation.scoring import compare, count_pairs, has_matches, rank_all
from nearkin.evaluation.validating import count_trained
from nearkin.evaluation.weight_fitting import fit_on_gallery
from nearkin.files import PathLike
from nearkin.galleries.as_data import as_data
from nearkin.galleries.embedded import EnrolledVectors, open_embedded
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.rankings import Rankings
from nearkin.metrics.reranking import Reranker
from nearkin.metrics.strangers import StrangerMetrics, find_strangers, stranger_metrics
from nearkin.metrics.verification import FALSE_ACCEPT_RATES, check_rate
from nearkin.progress import log
from nearkin.records import as_dict
from nearkin.retrieval.details import gallery_details
from nearkin.retrieval.stored import StoredVectors
from nearkin.retrieval.weights import GalleryDetails, check_weight
from nearkin.settings.values import ColumnNames


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    gallery: Data | None = None,
    rerank: bool = False,
    match_details: bool = False,
    details_weight: float | None = None,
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
    workers: int | None = None,
) -> dict[str, Any]:
    """Measure how well a model finds images with the same label.

    Args:
        model: a `Model`, or anything that `load` opens.
        data: the queries. If it has query and gallery parts, those are used.
        gallery: what the queries search: images, a folder that `embed` wrote, or a `Gallery`.
            Without one, each image queries the others.
        rerank: rank by k-reciprocal distance.
        match_details: also match the images' local details, and rank by both.
        details_weight: how much those count beside the cosine. By default it is fitted.
        verify: add `verification`: the error rates of telling pairs apart.
        false_accept_rates: verify at these rates, instead of 0.01 and 0.001.
        threshold: the cosine from which a query is given a name. By default, the model's.
        dim: use only this many first features.

    Returns:
        What `retrieval_metrics` gives. If some queries' labels are not in the gallery, also
        `strangers`, `strangers_accepted`, `named_right` and `stranger_curve`, which go by one
        cosine; and `decision`, with the same shares as a `Gallery` decides. With details, also
        `details`: their `weight` and its `basis`, `recall_at_1_without` and `map_without`.
    """
    require_cosine("threshold", threshold)
    check_weight(match_details, details_weight)
    require(
        not (rerank and match_details),
        "--rerank and --match-details each replace the ranking by cosine. Give only one of them.",
    )
    rates = false_accept_rates or (FALSE_ACCEPT_RATES if verify else ())
    job = _Job(
        model=model,
        data=as_data(data),
        gallery=gallery,
        options=ReadOptions.parse(columns, images, unknown_labels, encoding),
        rerank=rerank,
        match_details=match_details,
        details_weight=details_weight,
        rates=list(map(check_rate, rates)),
        threshold=threshold,
        size=size,
        dim=dim,
        device=device,
        workers=workers,
    )
    return as_dict(run_on_processes(processes, job))


@dataclass(frozen=True)
class _Job:
    model: ModelLike
    data: Data
    gallery: Data | None
    options: ReadOptions
    rerank: bool
    match_details: bool
    details_weight: float | None
    rates: list[float]
    threshold: float | None
    size: int | str | Size | None
    dim: int | None
    device: str
    workers: int | None

    def __call__(self) -> Evaluation:
        join_if_launched(self.device)
        with loading_with(self.workers):
            return self._measure()

    def _measure(self) -> Evaluation:
        with failing_together():
            ready = open_embedded(self.gallery)
            queries, gallery = self._read(ready)
        catalogs = self._grouped(queries, gallery)
        with failing_together():
            model = load(self.model, size=self.size, device=self.device)
            stored = None if ready is None else ready.vectors_for(model)
        dim = prefix_width(self.dim, model.dim if stored is None else stored.shape[1])
        sides = [_embed(model, catalogs[0], dim)]
        if stored is not None:
            sides.append((catalogs[1], prefix(stored, dim)))
        elif gallery is not None:
            sides.append(_embed(model, catalogs[1], dim))
        comparison = compare(*sides, device=device_beside(model.encoder))
        models_threshold = model.threshold if dim == model.dim else None  # a prefix has others
        asked, details, effect = sides[0][0], None, None
        # As it was read: its groups guard what is fitted on it, even if the queries have none.
        gallery = gallery and gallery.take(gallery.readable_rows())
        if self.match_details and gallery:
            fit = partial(fit_on_gallery, model.metadata, gallery, comparison.gallery)
            details = gallery_details(gallery, fit, ready, self.details_weight)
            rankings = rank_against_gallery(comparison, asked, details)
            effect = effect_of_details(comparison, details.weight)
        elif self.match_details:
            rankings, weight = rank_among_themselves(comparison, asked, self.details_weight)
            effect = effect_of_details(comparison, weight)
        else:
            rankings = _rerank(comparison) if self.rerank else rank_all(comparison)
        strangers = self._count_strangers(comparison, rankings, models_threshold)
        decision = None
        if strangers and gallery and gallery.num_classes:
            decision = _decide(model, asked, gallery, ready, details, comparison, rankings)
        retrieval = summarise_known(comparison, rankings, strangers.strangers if strangers else 0)
        _warn_of_trained_classes(model, catalogs[0])
        if len(sides) == 1:
            warn_of_bursts(sides[0][0], torch.from_numpy(sides[0][1]))
        skipped = dict(skipped_rows([catalog.skipped for catalog in catalogs]))
        verification = None
        if self.rates:
            verification = count_pairs(comparison).summarise(self.rates, models_threshold)
        return Evaluation(retrieval, strangers, decision, effect, skipped or None, verification)

    def _read(self, ready: StoredVectors | None) -> tuple[Catalog, Catalog | None]:
        if ready is None:
            return read_evaluation(self.data, self.gallery, self.options)
        queries = read_catalog(self.data, "query", self.options)
        gallery = ready.records()
        _warn_of_stored_queries(queries, gallery, ready.name)
        return queries, gallery

    def _grouped(self, queries: Catalog, gallery: Catalog | None) -> list[Catalog]:
        catalogs = with_groups(queries, gallery)
        require(
            has_matches(*catalogs) or _has_strangers(queries, gallery),
            f"No image in {name_of_data(self.data)} has a possible match. Evaluation needs labels "
            "(class folders or a label column) that several images share, from different cameras "
            "and groups if those are given.",
        )
        return catalogs

    def _count_strangers(
        self, comparison: Comparison, rankings: Rankings, models_threshold: float | None
    ) -> StrangerMetrics | None:
        if not find_strangers(comparison).any():
            if self.threshold is not None:
                log.warning("Every query's label is in the gallery, so --threshold is not used.")
            return None
        threshold = models_threshold if self.threshold is None else self.threshold
        with_cosines = rank_all(comparison) if self.rerank else rankings
        return stranger_metrics(comparison, with_cosines, threshold)


def _decide(
    model: Model,
    queries: Catalog,
    gallery: Catalog,
    ready: StoredVectors | None,
    details: GalleryDetails | None,
    comparison: Comparison,
    rankings: Rankings,
) -> DecisionMetrics:
    """By a gallery's own decision, or by the one that these images would get. Collective."""
    vectors = comparison.gallery.numpy()
    if isinstance(ready, EnrolledVectors) and vectors.shape[1] == model.dim:
        namer = partial(enrolled_namer, ready, details is not None)
    else:
        (grouped,) = with_capture_days([gallery])
        namer = partial(unenrolled_namer, model, grouped, vectors, details)
    return on_leader(
        lambda: measure_decision(namer(), model, queries, comparison, rankings.is_scored)
    )


def _embed(model: Model, catalog: Catalog, dim: int) -> tuple[Catalog, Vectors]:
    readable, vectors = embed_catalog(model.encoder, catalog)
    return readable, prefix(vectors.numpy(), dim)


def _rerank(comparison: Comparison) -> Rankings:
    reranker = Reranker(comparison.queries, comparison.gallery, device=comparison.device)
    return rank_all(comparison, reranker.similarities)


def _warn_of_stored_queries(queries: Catalog, gallery: Catalog, name: str) -> None:
    if queries.root is None or root_text(queries) != root_text(gallery):
        return
    asked = {(record.path, record.box) for record in queries}
    if count := sum((record.path, record.box) in asked for record in gallery):
        log.warning(
            f"{count:,} of the queries are also in {name}, where they can find themselves. "
            "Leave out --gallery to have each image query the others."
        )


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
