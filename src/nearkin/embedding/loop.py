"""The one loop from images to vectors: threads decode while the encoder runs."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.images.in_memory import ListSource, name_of
from nearkin.data.images.loading import ImageCache, default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import Pixels, load_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.embedding.encoder import Encoder, Vectors
from nearkin.kernels.spans import spans
from nearkin.models.spec import ModelSpec
from nearkin.progress import progress


class EmbeddedBatch(NamedTuple):
    """An image that is not readable has black pixels and a vector of zeros."""

    rows: Sequence[int]
    pixels: Pixels
    is_readable: NDArray[np.bool_]
    vectors: Vectors


def inference_images(catalog: Catalog, spec: ModelSpec, cache_bytes: float = 0) -> ImageCache:
    """A catalog's images, resized by the model's rule. The catalog notes the unreadable ones."""
    return ImageCache.of(catalog, spec.size, spec.resize, cache_bytes)


def listed_images(images: Sequence[object], spec: ModelSpec) -> ImageCache:
    """Paths, bytes, arrays or PIL images, resized by the model's rule. All must be readable."""
    source = ListSource(images, "images")

    def decode(index: int) -> Pixels:
        image = StoredImage(source, index, name_of(images[index], f"images[{index}]"))
        return load_pixels(image, spec.size, spec.resize)

    return ImageCache(decode, len(source), spec.size)


def embed_batches(
    encoder: Encoder, images: ImageCache, rows: Sequence[int] | None = None
) -> Iterator[EmbeddedBatch]:
    """All the images, or some rows of them, in order."""
    rows = range(len(images)) if rows is None else rows
    batches = (rows[span] for span in spans(len(rows), encoder.batch_size))
    workers = default_workers() if len(rows) > encoder.batch_size else 0

    def load(batch: Sequence[int]) -> tuple[Sequence[int], Pixels, NDArray[np.bool_], Any]:
        pixels, is_readable = images.read(batch)
        return batch, pixels, is_readable, encoder.upload(pixels)

    with (
        closing(prefetched(load, batches, workers)) as loaded,
        progress("Embedding", len(rows)) as advance,
        encoder.running(len(rows)) as run,
    ):
        for batch, pixels, is_readable, uploaded in loaded:
            vectors = run(uploaded)
            vectors[~is_readable] = 0
            advance(len(batch))
            yield EmbeddedBatch(batch, pixels, is_readable, vectors)


def embed_rows(encoder: Encoder, images: ImageCache, rows: Sequence[int] | None = None) -> Vectors:
    """The vectors of `embed_batches` in one array, without ever holding them twice."""
    vectors = np.empty((0, encoder.dim), np.float32)
    done = 0
    for batch in embed_batches(encoder, images, rows):
        if done == 0:  # only now is the width of a stage's output known
            count = len(images if rows is None else rows)
            vectors = np.empty((count, batch.vectors.shape[1]), np.float32)
        vectors[done : done + len(batch.rows)] = batch.vectors
        done += len(batch.rows)
    return vectors


def embed_readable(encoder: Encoder, catalog: Catalog) -> tuple[Catalog, Vectors]:
    """The readable images and their vectors. No other rank takes part."""
    vectors = embed_rows(encoder, inference_images(catalog, encoder.spec))
    rows = catalog.readable_rows(alone=True)
    return (catalog, vectors) if len(rows) == len(catalog) else (catalog.take(rows), vectors[rows])
