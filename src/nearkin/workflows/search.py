"""Find the gallery images that are nearest to some queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import skipped_rows
from nearkin.distributed.ranks import alone
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.loop import embed_readable
from nearkin.embedding.model import Model, ModelLike, load
from nearkin.embedding.sizes import prefix
from nearkin.errors import require, require_cosine, require_count
from nearkin.files import PathLike, as_path
from nearkin.galleries.backend import NO_ID
from nearkin.galleries.embedded import EnrolledVectors, open_embedded
from nearkin.galleries.naming import Photos
from nearkin.installation import explaining_missing_packages
from nearkin.matching.features import Features
from nearkin.matching.index import DetailIndex
from nearkin.metrics.units import unit_copy
from nearkin.pages.search_page import write_search_page
from nearkin.progress import log
from nearkin.records import as_dict, inline, optional
from nearkin.retrieval.details import gallery_details, rank_with_details
from nearkin.retrieval.searching import Result, nearest
from nearkin.retrieval.stored import StoredVectors
from nearkin.retrieval.thresholds import MatchRule, by_pair_threshold, can_play_strangers
from nearkin.retrieval.weights import Weight, check_weight
from nearkin.settings.values import ColumnNames


@dataclass(frozen=True)
class FoundImage:
    path: str
    label: str | None
    score: float
    match: bool | None
    evidence: float | None = optional()
    combined_score: float | None = optional()
    matched_points: int | None = optional()


@dataclass(frozen=True)
class Identified:
    label: str | None


@dataclass(frozen=True, kw_only=True)
class QueryResults:
    path: str
    identified: Identified | None = inline()
    results: list[FoundImage]


@dataclass(frozen=True, kw_only=True)
class Search:
    skipped_images: dict[str, str] | None = optional()
    details: dict[str, float | str] | None = optional()
    threshold: float | None
    expected_strangers_accepted: float | None
    queries: list[QueryResults]


@explaining_missing_packages()
def search(
    model: ModelLike,
    gallery: Data,
    query: Data,
    *,
    k: int = 5,
    html: PathLike | None = None,
    threshold: float | None = None,
    match_details: bool = False,
    details_weight: float | None = None,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    size: int | str | Size | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Find the `k` nearest gallery images for each query.

    Args:
        model: a `Model`, or anything that `load` opens.
        gallery: the images to search, a folder that `embed` wrote, or a `Gallery`.
        query: one image, a list of them, or a data set. An image is a path, the bytes of a file,
            an array or a PIL image.
        html: where to write a page with thumbnails.
        threshold: the cosine from which a result is a match. By default a `Gallery` decides, and
            otherwise it is the model's.
        match_details: also match the images' local details, and rank by both.
        details_weight: how much those count beside the cosine. By default it is fitted.

    Returns:
        `queries`, each with its `results`. A result has a `path`, a `label`, a `score` (the
        cosine) and `match`, which is None if there is no threshold. The threshold is for one
        pair: `expected_strangers_accepted` is the share of strangers that would match something.
        In a `Gallery`, a query has the `label` that `identify` gives it, and only that identity's
        images match. The threshold and the share are then the gallery's.
        With details, a result also has their `evidence`, its number of `matched_points`, and the
        `combined_score` that ranks it.
    """
    require_count("k", k)
    require_cosine("threshold", threshold)
    check_weight(match_details, details_weight)
    require(
        html is None or as_path("html", html).suffix.lower() in (".html", ".htm"),
        f"--html must name an .html file; got {html}.",
    )
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    asked = read_catalog(query, "query", options, "query")
    loaded = load(model, size=size, device=device)
    embedded = open_embedded(gallery)
    decides = embedded if isinstance(embedded, EnrolledVectors) and threshold is None else None
    if embedded:
        vectors = embedded.vectors_for(loaded)
        needs_all = match_details or (not decides and can_play_strangers(len(vectors)))
        searched = embedded.records() if needs_all else None
    else:
        searched, vectors = _embed(loaded, read_catalog(gallery, "gallery", options, "gallery"))
    asked, queries = _embed(loaded, asked)
    queries = prefix(queries, vectors.shape[1])
    found = nearest(queries, vectors, k, loaded)
    weight = None
    if match_details and searched:
        with alone():
            fit = partial(_fit_weight, loaded, searched, vectors)
            details = gallery_details(searched, fit, embedded, details_weight)
        weight = details.weight
        weight.announce()
        found = rank_with_details(asked, queries, vectors, found, details)
    if decides:
        rule = _by_decision(decides, Photos(loaded, asked, queries), match_details)
    else:
        rule = by_pair_threshold(loaded, searched, vectors, threshold)
    if rule.caution:
        log.warning(rule.caution)
    if searched is None:
        assert embedded is not None
        searched, found = _read_found(embedded, found)
    found = rule.marked(found, searched)
    if html is not None:
        write_search_page(Path(html), asked, searched, found, rule, weight)
    described = [
        QueryResults(
            path=asked.paths[query],
            identified=Identified(rule.names[query]) if rule.names else None,
            results=[_describe(result, searched, weight) for result in results],
        )
        for query, results in enumerate(found)
    ]
    answer = Search(
        skipped_images=dict(skipped_rows([asked.skipped, searched.skipped])) or None,
        details=None if weight is None else weight.as_json(),
        threshold=rule.threshold,
        expected_strangers_accepted=rule.stranger_rate,
        queries=described,
    )
    return as_dict(answer)


def _fit_weight(
    model: Model, gallery: Catalog, vectors: Vectors, index: DetailIndex, found: Sequence[Features]
) -> Weight:
    from nearkin.evaluation.weight_fitting import fit_on_gallery  # needs PyTorch

    return fit_on_gallery(model.metadata, gallery, vectors, index, found)


def _by_decision(gallery: EnrolledVectors, photos: Photos, match_details: bool) -> MatchRule:
    calibration = gallery.calibration
    if calibration.threshold is None:
        return MatchRule()
    named = gallery.name_photos(photos, match_details)
    rows = np.unique(named[named != NO_ID])
    labels = {row: each.label for row, each in zip(rows, gallery.records(rows), strict=True)}
    rate = None if calibration.basis == "guess" else calibration.false_accept_rate
    return MatchRule(calibration.threshold, rate, calibration.doubt(), list(map(labels.get, named)))


def _describe(result: Result, gallery: Catalog, weight: Weight | None) -> FoundImage:
    label = gallery.labels[result.row] or None
    plain = gallery.paths[result.row], label, result.cosine, result.match
    if weight is None:
        return FoundImage(*plain)
    combined = result.combined_score(weight.value)
    return FoundImage(*plain, result.evidence, combined, len(result.pairs))


def _read_found(
    embedded: StoredVectors, found: list[list[Result]]
) -> tuple[Catalog, list[list[Result]]]:
    """The records of the found images alone, and the results with their rows among those."""
    rows = sorted({result.row for results in found for result in results})
    places = {row: place for place, row in enumerate(rows)}
    renumbered = [[each._replace(row=places[each.row]) for each in results] for results in found]
    return embedded.records(np.array(rows)), renumbered


def _embed(model: Model, catalog: Catalog) -> tuple[Catalog, Vectors]:
    readable, vectors = embed_readable(model.encoder, catalog)
    return readable, unit_copy("embeddings", vectors)
