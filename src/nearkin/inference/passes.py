"""Running a model over many images, each exactly once across the ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain

import torch
from torch import Tensor

from nearkin.data.augment import as_float
from nearkin.data.catalog import Catalog
from nearkin.data.images import load_pixels
from nearkin.data.loading import ImageCache, prefetched
from nearkin.data.samplers.images import InferenceSampler
from nearkin.distributed.collectives import Shares, failing_together
from nearkin.distributed.ranks import own_rows
from nearkin.models.embedder import Embedder, ModelSpec
from nearkin.progress import progress

_PIXELS_PER_BATCH = {"cpu": 1 << 19, "cuda": 1 << 23}


def default_workers() -> int:
    """Decoding threads for this process."""
    return min(8, torch.get_num_threads())


def inference_images(catalog: Catalog, spec: ModelSpec, cache_bytes: float = 0) -> ImageCache:
    """A catalog's images, resized by the model's rule."""
    return ImageCache(
        lambda index: load_pixels(catalog.file(index), spec.size, spec.resize),
        len(catalog),
        spec.size,
        cache_bytes,
    )


def embed_batches(
    embedder: Embedder,
    images: ImageCache,
    rows: Sequence[int],
    stage: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Tensor]:
    """Float32 embeddings of some rows, batch by batch; or the output of a `stage` of the model."""
    device, (height, width) = embedder.mean.device, embedder.spec.size
    batch_size = max(8, _PIXELS_PER_BATCH[device.type] // (height * width))
    sampler = InferenceSampler(len(rows), batch_size, rank=0, world_size=1)
    indices = ([rows[place] for place in batch] for batch in sampler)
    embedder.eval()
    with (
        closing(prefetched(images.read, indices, default_workers())) as batches,
        progress("Embedding", len(rows)) as advance,
    ):
        for pixels in batches:
            with torch.no_grad():
                output = (stage or embedder)(as_float(torch.from_numpy(pixels).to(device)))
            advance(len(pixels))
            yield output.cpu()


def embed_own_rows(
    embedder: Embedder,
    images: ImageCache,
    stage: Callable[[Tensor], Tensor] | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """This rank's share of the embeddings of all images, or of a sample of them. Collective."""
    indices = range(len(images)) if sample is None else sample
    rows = own_rows(len(indices))
    with failing_together():  # a rank without rows learns the width from the first image
        parts = embed_batches(embedder, images, indices[rows.start : rows.stop] or [0], stage)
        first = next(parts)
        vectors = first.new_empty((max(1, len(rows)), *first.shape[1:]))
        for start, part in zip(
            range(0, len(vectors), len(first)), chain([first], parts), strict=True
        ):
            vectors[start : start + len(part)] = part
    return vectors[: len(rows)]


def embed_on_all_ranks(
    embedder: Embedder,
    images: ImageCache,
    stage: Callable[[Tensor], Tensor] | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """Every rank's `embed_own_rows`, on every rank."""
    local = embed_own_rows(embedder, images, stage, sample)
    return Shares(len(local)).gather(local)
