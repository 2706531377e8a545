"""Store the embeddings of a data set."""

from pathlib import Path
from typing import Any

from nearkin.data.images.resizing import Size
from nearkin.data.readers import read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.distributed.collectives import failing_together
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.ranks import own_rows
from nearkin.files import PathLike
from nearkin.inference.model import load, prefix, prefix_width
from nearkin.inference.passes import embed_batches, inference_images
from nearkin.inference.store import write_store
from nearkin.settings.values import ColumnNames


def embed(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    dim: int | None = None,
    columns: ColumnNames = None,
    size: int | str | Size | None = None,
    device: str = "auto",
    processes: int = 1,
) -> dict[str, Any]:
    """Write `embeddings.npy`, `items.csv` and `manifest.json` to `out`; return the manifest.

    `dim` keeps that many first features, as unit rows.
    """
    return run_on_processes(processes, _embed, model, data, Path(out), dim, columns, size, device)


def _embed(
    model: PathLike,
    data: PathLike,
    out: Path,
    dim: int | None,
    columns: ColumnNames,
    size: int | str | Size | None,
    device: str,
) -> dict[str, Any]:
    join(device)
    with failing_together():
        catalog, loaded = (
            read_catalog(data, "all", ReadOptions.parse(columns)),
            load(model, size=size, device=device),
        )
    width = prefix_width(dim, loaded.dim)
    images = inference_images(catalog, loaded.module.spec)
    batches = embed_batches(loaded.module, images, own_rows(len(catalog)))
    vectors = (prefix(batch, width).numpy() for batch in batches)
    return write_store(out, catalog, vectors, width, loaded.space_id)
