"""Find the gallery images that are nearest to some queries."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, is_path, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import skipped_rows
from nearkin.errors import require, require_count
from nearkin.files import PathLike, as_path
from nearkin.inference.embedding import embed_catalog_alone
from nearkin.inference.model import Model, ModelLike, check_threshold, load, prefix
from nearkin.inference.store import is_store, read_store
from nearkin.inference.thresholds import expect_strangers
from nearkin.kernels.neighbors import top_k
from nearkin.metrics.comparison import unit_vectors
from nearkin.pages.search_page import write_search_page
from nearkin.progress import log, progress
from nearkin.settings.values import ColumnNames


def search(
    model: ModelLike,
    gallery: Data,
    query: Data,
    *,
    k: int = 5,
    html: PathLike | None = None,
    threshold: float | None = None,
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
        gallery: the images to search, or a folder that `embed` wrote.
        query: one image, a list of them, or a data set. An image is a path, the bytes of a file,
            an array or a PIL image.
        html: where to write a page with thumbnails.
        threshold: the cosine from which a result is a match. By default, the model's.

    Returns:
        `queries`, each with its `results`. A result has a `path`, a `label`, a `score` (the
        cosine) and `match`, which is None if there is no threshold. The threshold is for one
        pair: `expected_strangers_accepted` is the share of strangers that would match something.
    """
    require_count("k", k)
    check_threshold(threshold)
    require(
        html is None or as_path("html", html).suffix.lower() in (".html", ".htm"),
        f"--html must name an .html file; got {html}.",
    )
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    asked = read_catalog(query, "query", options, "query")
    loaded = load(model, size=size, device=device)
    searched, vectors = _read_gallery(gallery, loaded, options)
    if threshold is None and vectors.shape[1] == loaded.dim:  # a prefix has other cosines
        threshold = loaded.threshold
    asked, queries = _embed(loaded, asked)
    queries = prefix(queries, vectors.shape[1])
    with progress("Searching", len(asked)) as advance:
        found = top_k(queries.to(loaded.module.device), vectors, k, advance)
    scores, rows = (part.tolist() for part in found)
    stranger_rate = caution = None
    if threshold is not None:
        stranger_rate, caution = expect_strangers(loaded, searched, vectors, threshold)
        log.warning(caution)
    if html is not None:
        write_search_page(Path(html), asked, searched, rows, scores, threshold, caution)

    def result(row: int, score: float) -> dict[str, Any]:
        match = None if threshold is None else score >= threshold
        label = searched.labels[row] or None
        return {"path": searched.paths[row], "label": label, "score": score, "match": match}

    skipped = dict(skipped_rows([asked.skipped, searched.skipped]))
    return {
        **({"skipped_images": skipped} if skipped else {}),
        "threshold": threshold,
        "expected_strangers_accepted": stranger_rate,
        "queries": [
            {"path": path, "results": list(map(result, its_rows, its_scores))}
            for path, its_rows, its_scores in zip(asked.paths, rows, scores, strict=True)
        ],
    }


def _read_gallery(gallery: Data, model: Model, options: ReadOptions) -> tuple[Catalog, Tensor]:
    if not (is_path(gallery) and is_store(Path(gallery))):
        return _embed(model, read_catalog(gallery, "gallery", options, "gallery"))
    store = read_store(Path(gallery))
    require(
        store.space_id == model.space_id,
        f"{gallery} was embedded by another model, so its vectors mean nothing to this one. "
        "Run `nearkin embed` again with this model.",
    )
    with warnings.catch_warnings(action="ignore"):  # the map is read-only, and is only read
        return store.catalog, torch.from_numpy(store.vectors)


def _embed(model: Model, catalog: Catalog) -> tuple[Catalog, Tensor]:
    readable, vectors = embed_catalog_alone(model.module, catalog)
    return readable, unit_vectors("embeddings", vectors)
