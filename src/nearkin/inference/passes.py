"""Running a model over many images, each exactly once across the ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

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


def embed_on_all_ranks(embedder: Embedder, images: ImageCache, *, pooled: bool = False) -> Tensor:
    """Split the images among the ranks; each gets all embeddings, or all pooled features."""
    rows = own_rows(len(images))
    stage, width = (embedder.features, embedder.width) if pooled else (None, embedder.dim)
    with failing_together():
        local = torch.cat([torch.empty(0, width), *embed_batches(embedder, images, rows, stage)])
    return Shares(len(rows)).gather(local)
