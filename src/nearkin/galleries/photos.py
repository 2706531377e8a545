"""The photos that a gallery is asked about, as vectors."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels, load_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.embedding.loop import embed_batches
from nearkin.embedding.model import Model
from nearkin.galleries.backend import Vectors

_BLANK_GRID = (16, 16)
_BLANK_DEVIATION = 2  # grey levels


@dataclass(frozen=True)
class Photos:
    """Attributes:
    catalog: `catalog.image(row)` opens each.
    vectors: one for each. Those of blank and unreadable photos mean nothing.
    unreadable: the reason, by row.
    """

    catalog: Catalog
    vectors: Vectors
    blank: set[int]
    unreadable: dict[int, str]

    @property
    def usable_rows(self) -> list[int]:
        unusable = self.blank | self.unreadable.keys()
        return [row for row in range(len(self.catalog)) if row not in unusable]


def embed_photos(model: Model, catalog: Catalog, skip_unreadable: bool) -> Photos:
    photos = Photos(catalog, np.zeros((len(catalog), model.dim), np.float32), set(), {})

    def decode(row: int) -> Pixels:
        pixels = pixels_for(model, catalog.image(row))
        if is_blank(pixels):
            photos.blank.add(row)
        return pixels

    skip = photos.unreadable.__setitem__ if skip_unreadable else None
    for batch in embed_batches(
        model.encoder, ImageCache(decode, len(catalog), model.size, skip=skip)
    ):
        photos.vectors[list(batch.rows)] = batch.vectors
    return photos


def pixels_for(model: Model, image: StoredImage) -> Pixels:
    return load_pixels(image, model.spec.size, model.spec.resize)


def is_blank(pixels: Pixels) -> bool:
    """Whether it is one flat colour, apart from a sensor's noise."""
    coarse = np.asarray(Image.fromarray(pixels).resize(_BLANK_GRID, Image.Resampling.BOX))
    return bool(coarse.reshape(-1, 3).std(0).max() < _BLANK_DEVIATION)
