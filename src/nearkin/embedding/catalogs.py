"""Running a model over many images, each exactly once across the ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.images.loading import ImageCache, default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.samplers.images import InferenceSampler
from nearkin.data.transforms.augment import as_float
from nearkin.distributed.collectives import Shares, failing_together
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.half_precision import HalfWhereFaithful
from nearkin.kernels.copying import upload_batch
from nearkin.kernels.hardware import if_out_of_memory
from nearkin.kernels.tiles import spans
from nearkin.models.embedder import ImageModel
from nearkin.models.spec import ModelSpec
from nearkin.progress import progress

_PIXELS_PER_BATCH = {"cpu": 1 << 19, "mps": 1 << 21, "cuda": 1 << 23}
_HALF_FROM_BATCHES = 8  # with fewer, trying it costs more than it saves


def inference_images(catalog: Catalog, spec: ModelSpec, cache_bytes: float = 0) -> ImageCache:
    """A catalog's images, resized by the model's rule."""
    return ImageCache.of(catalog, spec.size, spec.resize, cache_bytes)


def embed_batches(
    embedder: ImageModel,
    images: ImageCache,
    rows: Sequence[int],
    stage: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Tensor]:
    """Float32 embeddings of some rows, batch by batch; or the output of a `stage` of the model.

    An unreadable image gives a row of zeros.
    """
    device = embedder.device
    height, width = embedder.spec.size
    batch_size = max(8, _PIXELS_PER_BATCH[device.type] // (height * width))
    sampler = InferenceSampler(len(rows), batch_size, rank=0, world_size=1)
    indices = ([rows[place] for place in batch] for batch in sampler)
    embedder.eval()
    model = stage or embedder
    if device.type == "cuda" and len(rows) >= _HALF_FROM_BATCHES * batch_size:
        model = HalfWhereFaithful(model)

    def load(batch: list[int]) -> tuple[Tensor, Tensor]:
        pixels, readable = images.read(batch)
        return upload_batch(pixels, device), torch.from_numpy(~readable)

    with (
        closing(prefetched(load, indices, default_workers())) as batches,
        progress("Embedding", len(rows)) as advance,
        if_out_of_memory("Lower --size, or use a smaller model or another --device."),
    ):
        for pixels, unreadable in batches:
            with torch.no_grad():
                output = model(as_float(pixels))
            advance(len(pixels))
            yield output.cpu().masked_fill_(unreadable[:, None], 0)


def embed_own_rows(
    embedder: ImageModel,
    images: ImageCache,
    stage: Callable[[Tensor], Tensor] | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """This rank's share of the embeddings of all images, or of a sample of them. Collective."""
    indices = range(len(images)) if sample is None else sample
    rows = own_rows(len(indices))
    with failing_together():  # a rank without rows learns the width from the first image
        own = indices[rows.start : rows.stop] or [0]
        return _joined(embed_batches(embedder, images, own, stage), len(own))[: len(rows)]


def embed_on_all_ranks(
    embedder: ImageModel,
    images: ImageCache,
    stage: Callable[[Tensor], Tensor] | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """Every rank's `embed_own_rows`, on every rank."""
    local = embed_own_rows(embedder, images, stage, sample)
    return Shares(len(local)).gather(local)


def embed_catalog(
    model: ImageModel, catalog: Catalog, images: ImageCache | None = None
) -> tuple[Catalog, Tensor]:
    """The readable images and their embeddings, on every rank."""
    vectors = embed_on_all_ranks(model, images or inference_images(catalog, model.spec))
    return _keep(catalog, vectors, catalog.readable_rows())


def embed_catalog_alone(model: ImageModel, catalog: Catalog) -> tuple[Catalog, Tensor]:
    """`embed_catalog` with no other rank's help, so that one rank of a program may call it."""
    images = inference_images(catalog, model.spec)
    vectors = _joined(embed_batches(model, images, range(len(catalog))), len(catalog))
    return _keep(catalog, vectors, catalog.readable_rows(alone=True))


def _keep(catalog: Catalog, vectors: Tensor, rows: Indices) -> tuple[Catalog, Tensor]:
    return (catalog, vectors) if len(rows) == len(catalog) else (catalog.take(rows), vectors[rows])


def _joined(batches: Iterator[Tensor], count: int) -> Tensor:
    """Like `torch.cat`, without holding every row twice."""
    first = next(batches)
    rows = first.new_empty((count, *first.shape[1:]))
    for span, batch in zip(spans(count, len(first)), chain([first], batches), strict=True):
        rows[span] = batch
    return rows
