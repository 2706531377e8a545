"""The photos that a gallery is asked about, as vectors."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels, load_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.embedding.loop import embed_batches
from nearkin.embedding.model import Model
from nearkin.galleries.backend import Vectors
from nearkin.galleries.deciding.answers import Query
from nearkin.kernels.spans import spans

_BLANK_GRID = (16, 16)
_BLANK_DEVIATION = 2  # grey levels


def embed_photos(model: Model, catalog: Catalog, skip_unreadable: bool) -> list[Query]:
    vectors = np.zeros((len(catalog), model.dim), np.float32)
    blank: set[int] = set()
    errors: dict[int, str] = {}

    def decode(row: int) -> Pixels:
        pixels = pixels_for(model, catalog.image(row))
        if is_blank(pixels):
            blank.add(row)
        return pixels

    skip = errors.__setitem__ if skip_unreadable else None
    images = ImageCache(decode, len(catalog), model.size, skip=skip)
    for batch in embed_batches(model.encoder, images):
        vectors[list(batch.rows)] = batch.vectors
    faults = dict.fromkeys(blank, "blank") | dict.fromkeys(errors, "unreadable")
    return [
        Query(
            vector,
            catalog.paths[row],
            catalog.image(row),
            catalog.groups[row],
            faults.get(row),
            errors.get(row),
        )
        for row, vector in enumerate(vectors)
    ]


def embed_crops(model: Model, crops: Sequence[Image.Image]) -> tuple[Vectors, list[bool]]:
    """Their vectors, and which of them are blank."""
    pixels = np.stack([pixels_for(model, crop) for crop in crops])
    batches = spans(len(pixels), model.encoder.batch_size)
    vectors = np.concatenate([model.encoder(pixels[batch]) for batch in batches])
    return vectors, list(map(is_blank, pixels))


def pixels_for(model: Model, image: StoredImage | Image.Image) -> Pixels:
    return load_pixels(image, model.spec.size, model.spec.resize)


def is_blank(pixels: Pixels) -> bool:
    """Whether it is one flat colour, apart from a sensor's noise."""
    coarse = np.asarray(Image.fromarray(pixels).resize(_BLANK_GRID, Image.Resampling.BOX))
    return bool(coarse.reshape(-1, 3).std(0).max() < _BLANK_DEVIATION)
