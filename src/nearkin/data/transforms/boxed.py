"""Training crops of boxed things, as they would come from a detector in other surroundings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels, Size
from nearkin.data.images.sources import Content
from nearkin.data.transforms.backgrounds import clutter, cut_out, scrap_of
from nearkin.seeds import generator

_MARGIN = 0.1  # of a box's side: the furthest that an edge moves outwards
_INWARDS = 0.05
_TURN_CHANCE = 0.5  # of drawing one of the four quarter turns
_OBLONG = np.log(1.25)
_TURNED_SHARE = 0.02
_SCRAP_IMAGES, _SCRAPS_PER_IMAGE = 64, 6


class VariedCrops:
    """Each has its edges moved, and a share of them are pasted on clutter.

    They are also turned, if the boxes show that these things lie any way round.
    """

    def __init__(
        self, catalog: Catalog, size: Size, cache_bytes: float, backgrounds: float, seed: int
    ) -> None:
        assert catalog.boxes is not None
        self._catalog = catalog
        self._is_boxed = np.isfinite(catalog.boxes[:, 0])
        self._size = size
        self._backgrounds = backgrounds
        self._seed = seed
        self._turns = lie_any_way_round(catalog)
        self._margins = across, down = round(_MARGIN * size[1]), round(_MARGIN * size[0])
        roomy = size[0] + 2 * down, size[1] + 2 * across
        self._surroundings = ImageCache.of(_loosened(catalog), roomy, None, cache_bytes)

    def read(
        self, indices: Sequence[int], places: Sequence[int], key: int | str
    ) -> tuple[list[int], Pixels]:
        """As `ImageCache.read_or_replace`. An image's place and the key decide its changes."""
        indices, surroundings = self._surroundings.read_or_replace(indices)
        crops = np.empty((len(indices), *self._size, 3), np.uint8)
        for crop, index, place, pixels in zip(crops, indices, places, surroundings, strict=True):
            image = Image.fromarray(pixels)
            if self._is_boxed[index]:
                image = self._varied(image, generator(self._seed, "box", key, place))
            crop[:] = np.asarray(image.resize(self._size[::-1], Image.Resampling.BILINEAR))
        return indices, crops

    def __len__(self) -> int:
        return len(self._catalog)

    def open(self, index: int) -> Content:
        """As an image source, it has one fixed variation of each record."""
        return Image.fromarray(self.read([index], [index], "fixed")[1][0])

    def size(self, index: int) -> int:
        return 0

    def _varied(self, image: Image.Image, random: np.random.Generator) -> Image.Image:
        across, down = self._margins
        corners = across, down, image.width - across, image.height - down
        if random.random() < self._backgrounds:
            thing = cut_out(image, corners)
            image = clutter(image.size, self._scraps, random)
            image.paste(thing, (across, down), thing)
        outwards = random.uniform(-_INWARDS / _MARGIN, 1, 4) * [-across, -down, across, down]
        left, top, right, bottom = (corners + outwards).round().astype(int).tolist()
        image = image.crop((left, top, right, bottom))
        if self._turns and random.random() < _TURN_CHANCE:
            return image.rotate(90 * int(random.integers(4)), expand=True)
        return image

    @cached_property
    def _scraps(self) -> list[Image.Image]:
        random = generator(self._seed, "scraps")
        _, surroundings = self._surroundings.read_or_replace(self._catalog.spread(_SCRAP_IMAGES))
        return [
            scrap_of(image, (0, 0, *image.size), min(image.size) / 2, random)
            for image in map(Image.fromarray, surroundings)
            for _ in range(_SCRAPS_PER_IMAGE)
        ]


def with_varied_copies(catalog: Catalog, size: Size, backgrounds: float, seed: int) -> Catalog:
    """Its records and then a variation of each, for a neck, which sees every image only once."""
    if not (backgrounds and catalog.num_boxes):
        return catalog
    source = VariedCrops(catalog, size, 0, backgrounds, seed)
    positions = np.arange(len(catalog), dtype=np.uint32)
    copies = replace(catalog, source=source, positions=positions, boxes=None)
    return replace(Catalog.concatenate([catalog, copies]), skipped=catalog.skipped)


def lie_any_way_round(catalog: Catalog) -> bool:
    """Whether things that are usually wide are sometimes tall, or the reverse."""
    assert catalog.boxes is not None
    is_used = (catalog.labels.codes != MISSING) & (catalog.boxes[:, 2:] > 0).all(axis=1)
    codes, boxes = catalog.labels.codes[is_used], catalog.boxes[is_used]
    shapes = np.log(boxes[:, 2] / boxes[:, 3])
    wide, tall = (np.bincount(codes, side > _OBLONG) for side in (shapes, -shapes))
    return bool(np.minimum(wide, tall).sum() > _TURNED_SHARE * len(codes))


def _loosened(catalog: Catalog) -> Catalog:
    assert catalog.boxes is not None
    starts, sides = np.hsplit(catalog.boxes, 2)
    boxes = np.hstack([starts - _MARGIN * sides, (1 + 2 * _MARGIN) * sides])
    are_shares = catalog.boxes.max(axis=1, keepdims=True) <= 1
    return replace(catalog, boxes=np.where(are_shares, boxes.clip(max=1), boxes))
