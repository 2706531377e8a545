"""Measure a model on labelled images."""

from collections.abc import Sequence
from typing import Any

from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, name_of_data, read_evaluation
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import skipped_rows
from nearkin.distributed.collectives import failing_together
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.errors import require
from nearkin.inference.embedding import embed_catalog
from nearkin.inference.model import ModelLike, load, prefix, prefix_width
from nearkin.inference.scoring import compare, count_pairs, has_matches, score_retrieval
from nearkin.metrics.verification import FALSE_ACCEPT_RATES, check_rate
from nearkin.settings.values import ColumnNames


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    gallery: Data | None = None,
    rerank: bool = False,
    verify: bool = False,
    false_accept_rates: Sequence[float] | None = None,
    size: int | str | Size | None = None,
    dim: int | None = None,
    columns: ColumnNames = None,
    device: str = "auto",
    processes: int = 1,
) -> dict[str, Any]:
    """The metrics of `retrieval_metrics`. With no gallery, each image queries the others.

    A Market-1501 style folder brings its own queries and gallery. `verify`, or any
    `false_accept_rates`, adds `verification`, which has the rates at the model's own threshold too.
    """
    rates = [
        check_rate(rate) for rate in false_accept_rates or (FALSE_ACCEPT_RATES if verify else ())
    ]
    options = ReadOptions.parse(columns)
    return run_on_processes(
        processes, _evaluate, model, data, gallery, rerank, rates, size, dim, options, device
    )


def _evaluate(
    model: ModelLike,
    data: Data,
    gallery: Data | None,
    rerank: bool,
    rates: list[float],
    size: int | str | Size | None,
    dim: int | None,
    options: ReadOptions,
    device: str,
) -> dict[str, Any]:
    join(device)
    with failing_together():
        queries, searched = read_evaluation(data, gallery, options)
        catalogs = [queries] if searched is None else [queries, searched]
        require(
            has_matches(*catalogs),
            f"No image in {name_of_data(data)} has a possible match. Evaluation needs labels "
            "(class folders or a label column) that several images share, from different cameras "
            "if those are given.",
        )
        loaded = load(model, size=size, device=device)
    dim = prefix_width(dim, loaded.dim)
    sides = (embed_catalog(loaded.module, catalog) for catalog in catalogs)
    comparison = compare(*((readable, prefix(vectors, dim)) for readable, vectors in sides))
    metrics: dict[str, Any] = score_retrieval(comparison, rerank=rerank)
    if skipped := skipped_rows([catalog.skipped for catalog in catalogs]):
        metrics["skipped_images"] = dict(skipped)
    if rates:
        pairs = count_pairs(comparison)
        metrics["verification"] = pairs.summarise(rates)
        if loaded.threshold is not None and dim == loaded.dim:
            metrics["verification"]["at_model_threshold"] = pairs.rates_at(loaded.threshold)
    return metrics
