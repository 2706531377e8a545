"""Store the embeddings of a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import loading_with
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.distributed.collectives import failing_together
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.catalogs import embed_batches, inference_images
from nearkin.embedding.folder import write_embed_folder
from nearkin.embedding.model import ModelLike, load, prefix, prefix_width
from nearkin.evaluation.weight_fitting import prepare_gallery
from nearkin.files import PathLike, as_path
from nearkin.retrieval.stored_details import write_details
from nearkin.settings.values import ColumnNames


def embed(
    model: ModelLike,
    data: Data,
    out: PathLike,
    *,
    dim: int | None = None,
    match_details: bool = False,
    columns: ColumnNames = None,
    images: PathLike | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    encoding: str | None = None,
    size: int | str | Size | None = None,
    device: str = "auto",
    processes: int = 1,
    workers: int | None = None,
) -> dict[str, Any]:
    """Write `embeddings.npy`, `items.csv` and `manifest.json` to a folder.

    Args:
        model: a `Model`, or anything that `load` opens.
        data: a path, a map-style torch data set or a Hugging Face data set.
        out: the folder to write.
        dim: keep only this many first features, as unit rows.
        match_details: also store the images' local details, and the weight that they should get.

    Returns:
        The manifest.
    """
    folder = as_path("out", out)
    options = ReadOptions.parse(columns, images, unknown_labels, encoding)
    arguments = (model, data, folder, dim, match_details, options, size, device, workers)
    return run_on_processes(processes, _embed, *arguments)


def _embed(
    model: ModelLike,
    data: Data,
    out: Path,
    dim: int | None,
    match_details: bool,
    options: ReadOptions,
    size: int | str | Size | None,
    device: str,
    workers: int | None,
) -> dict[str, Any]:
    join(device)
    with failing_together():
        catalog = read_catalog(data, "all", options)
        loaded = load(model, size=size, device=device)
    width = prefix_width(dim, loaded.dim)

    def add_details(path: Path, readable: Catalog, vectors: Tensor) -> object:
        return write_details(path, prepare_gallery(loaded.metadata, readable, vectors))

    find_details = add_details if match_details else None
    agreement = loaded.metadata.agreement
    with loading_with(workers):
        images = inference_images(catalog, loaded.module.spec)
        batches = embed_batches(loaded.module, images, own_rows(len(catalog)))
        vectors = (prefix(batch, width).numpy() for batch in batches)
        return write_embed_folder(
            out, catalog, vectors, width, loaded.space_id, find_details, agreement
        )
