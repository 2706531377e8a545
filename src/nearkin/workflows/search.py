"""Find the gallery images that are nearest to some queries."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from nearkin.galleries.embedded import open_embedded
from nearkin.installation import explaining_missing_packages
from nearkin.metrics.units import unit_copy
from nearkin.pages.search_page import write_search_page
from nearkin.progress import log
from nearkin.records import as_dict, optional
from nearkin.retrieval.searching import Result, nearest
from nearkin.retrieval.stored import StoredVectors
from nearkin.retrieval.thresholds import can_play_strangers, expect_strangers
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
class QueryResults:
    path: str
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
        threshold: the cosine from which a result is a match. By default, the model's.
        match_details: also match the images' local details, and rank by both.
        details_weight: how much those count beside the cosine. By default it is fitted.

    Returns:
        `queries`, each with its `results`. A result has a `path`, a `label`, a `score` (the
        cosine) and `match`, which is None if there is no threshold. The threshold is for one
        pair: `expected_strangers_accepted` is the share of strangers that would match something.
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
    if embedded := open_embedded(gallery):
        vectors = embedded.vectors_for(loaded)
        needs_all = match_details or can_play_strangers(len(vectors))
        searched = embedded.records() if needs_all else None
    else:
        searched, vectors = _embed(loaded, read_catalog(gallery, "gallery", options, "gallery"))
    if threshold is None and vectors.shape[1] == loaded.dim:  # a prefix has other cosines
        threshold = loaded.threshold
    asked, queries = _embed(loaded, asked)
    queries = prefix(queries, vectors.shape[1])
    found = nearest(queries, vectors, k, loaded)
    weight = None
    if match_details and searched:
        from nearkin.evaluation.weight_fitting import gallery_details  # these need PyTorch
        from nearkin.retrieval.details import rank_with_details

        with alone():
            details = gallery_details(loaded.metadata, searched, vectors, embedded, details_weight)
        weight = details.weight
        weight.announce()
        found = rank_with_details(asked, queries, vectors, found, details)
    stranger_rate = caution = None
    if threshold is not None:
        stranger_rate, caution = expect_strangers(loaded, searched, vectors, threshold)
        log.warning(caution)
    if searched is None:
        assert embedded is not None
        searched, found = _read_found(embedded, found)
    if html is not None:
        write_search_page(Path(html), asked, searched, found, threshold, caution, weight)
    described = [
        QueryResults(path, [_describe(result, searched, threshold, weight) for result in results])
        for path, results in zip(asked.paths, found, strict=True)
    ]
    answer = Search(
        skipped_images=dict(skipped_rows([asked.skipped, searched.skipped])) or None,
        details=None if weight is None else weight.as_json(),
        threshold=threshold,
        expected_strangers_accepted=stranger_rate,
        queries=described,
    )
    return as_dict(answer)


def _describe(
    result: Result, gallery: Catalog, threshold: float | None, weight: Weight | None
) -> FoundImage:
    is_match = None if threshold is None else result.cosine >= threshold
    plain = gallery.paths[result.row], gallery.labels[result.row] or None, result.cosine, is_match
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
