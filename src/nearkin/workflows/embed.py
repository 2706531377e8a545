"""Store the embeddings of a data set."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import loading_with
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data, read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.distributed.launch import join_if_launched, run_on_processes
from nearkin.distributed.messages import failing_together
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.folder import EmbedManifest, write_embed_folder
from nearkin.embedding.loop import embed_batches, inference_images
from nearkin.embedding.model import Model, ModelLike, load
from nearkin.embedding.sizes import prefix, prefix_width
from nearkin.files import PathLike, as_path
from nearkin.galleries.as_data import as_data
from nearkin.installation import explaining_missing_packages
from nearkin.records import as_dict
from nearkin.retrieval.details import gallery_details
from nearkin.retrieval.stored import write_details
from nearkin.settings.values import ColumnNames


@explaining_missing_packages()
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

    def write() -> EmbedManifest:
        join_if_launched(device)
        with failing_together():
            catalog = read_catalog(as_data(data), "all", options)
            loaded = load(model, size=size, device=device)
        with loading_with(workers):
            return _write(loaded, catalog, folder, prefix_width(dim, loaded.dim), match_details)

    return as_dict(run_on_processes(processes, write))


def _write(
    model: Model, catalog: Catalog, folder: Path, dim: int, match_details: bool
) -> EmbedManifest:
    images = inference_images(catalog, model.spec)
    batches = embed_batches(model.encoder, images, own_rows(len(catalog)))
    vectors = (prefix(batch.vectors, dim) for batch in batches)
    add_details = partial(_add_details, model) if match_details else None
    agreement = model.metadata.agreement
    return write_embed_folder(folder, catalog, vectors, dim, model.space_id, add_details, agreement)


def _add_details(model: Model, path: Path, catalog: Catalog, vectors: Vectors) -> object:
    from nearkin.evaluation.weight_fitting import fit_on_gallery  # needs PyTorch

    fit = partial(fit_on_gallery, model.metadata, catalog, vectors)
    return write_details(path, gallery_details(catalog, fit))
