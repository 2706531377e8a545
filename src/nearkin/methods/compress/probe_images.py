"""A few training images, the same on every rank, on which a model's layers are measured."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.images.resizing import Pixels
from nearkin.data.transforms.augment import as_float
from nearkin.embedding.loop import inference_images
from nearkin.models.embedder import ImageModel
from nearkin.progress import progress
from nearkin.seeds import generator

_FOR_RANGES = 128
_FOR_GRADIENTS = 64
_MOST_FOR_MOMENTS = 1024
_BATCH = 32


class ProbeImages:
    """`trained` is how many images the run trains on, so that a short run measures few."""

    def __init__(self, catalog: Catalog, model: ImageModel, seed: int, trained: int) -> None:
        count = min(max(trained // 2, _FOR_RANGES), _MOST_FOR_MOMENTS)
        order = generator(seed, "sample").permutation(len(catalog))[:count]
        self._images = inference_images(catalog.take(order), model.spec)
        self._device = model.device

    @cached_property
    def pixels(self) -> Pixels:
        """Those that set the ranges of activations."""
        return self._read(0, _FOR_RANGES)

    def for_norms(self) -> Tensor:
        return self._as_input(self.pixels)

    def for_smoothing(self) -> Tensor:
        return self._as_input(self.pixels[:_BATCH])

    def for_moments(self) -> Iterator[Tensor]:
        return self._batches("Measuring layers", len(self._images))

    def for_gradients(self) -> Iterator[Tensor]:
        return self._batches("Measuring sensitivity", min(_FOR_GRADIENTS, len(self._images)))

    def _batches(self, title: str, count: int) -> Iterator[Tensor]:
        with progress(title, count) as advance:
            for start in range(0, count, _BATCH):
                pixels = self._read(start, min(count, start + _BATCH))
                yield self._as_input(pixels)
                advance(len(pixels))

    def _read(self, start: int, stop: int) -> Pixels:
        return self._images.read_or_replace(range(start, min(stop, len(self._images))))[1]

    def _as_input(self, pixels: Pixels) -> Tensor:
        return as_float(torch.from_numpy(pixels).to(self._device))
