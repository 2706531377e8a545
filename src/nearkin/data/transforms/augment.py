"""Random changes that leave an image's identity alone, applied to whole batches."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.images.resizing import Size
from nearkin.data.transforms import colours
from nearkin.kernels.copying import upload
from nearkin.seeds import generator

_KNOTS = 4


class View(NamedTuple):
    """Augmented images, and where each of their pixels came from."""

    images: Tensor  # (n, 3, height, width) in [0, 1]
    grid: Tensor  # (n, height, width, 2): x and y in the source, from −1 to 1

    def locations(self, rows: int, columns: int) -> Tensor:
        """(n, rows, columns, 2): the source of the centre of each cell of a feature map."""
        planes = F.interpolate(self.grid.permute(0, 3, 1, 2), (rows, columns), mode="bilinear")
        return planes.permute(0, 2, 3, 1)


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind, or its chance. Each image draws its own, uniformly."""

    min_area: float = 1.0  # of the crop
    max_area: float = 1.0
    stretch: float = 0.0  # of each axis
    shear: float = 0.0
    degrees: float = 0.0
    shift: float = 0.0  # as a share of the side
    elastic: float = 0.0  # the same, for each of a few points that the image is bent through
    flip: bool = False
    jitter: float = 0.0  # of brightness, contrast and saturation
    hue: float = 0.0  # as a share of the colour circle
    greyscale: float = 0.0  # this and the rest are chances
    blur: float = 0.0
    solarize: float = 0.0
    erase: float = 0.0
    backgrounds: float = 0.0  # for boxed things, which `VariedCrops` changes as they are read

    @property
    def resize_rule(self) -> str:
        """A model that trained on crops does best on a crop."""
        return "center-80" if self.min_area < 0.5 else "stretch"

    def source_size(self, size: Size) -> Size:
        """The size to decode at, so that a typical crop keeps its detail."""
        factor = 4 / 3 if self.min_area < 0.5 else 1
        return round(size[0] * factor), round(size[1] * factor)

    def __call__(self, pixels: Tensor, size: Size, places: range, *key: int | str) -> Tensor:
        """From uint8 (n, height, width, 3) to float (n, 3, *size) in [0, 1].

        `places` are the images' positions in the global batch. With the key they decide every
        change, so it does not matter which rank or worker holds an image.
        """
        return self.view(pixels, size, places, *key).images

    def view(self, pixels: Tensor, size: Size, places: range, *key: int | str) -> View:
        """The same images, with their geometry."""
        images = as_float(pixels)
        if not len(images):
            return View(images.new_empty((0, 3, *size)), images.new_empty((0, *size, 2)))

        def draw(kind: str, count: int) -> Tensor:  # (count, n), uniform in [−1, 1)
            values = generator(*key, kind).uniform(-1, 1, (places.stop, count))[places.start :]
            return upload(torch.from_numpy(values.T.astype(np.float32)), images.device)

        def sometimes(chance: float, kind: str, changed: Tensor) -> Tensor:
            is_chosen = draw(kind, 1)[0] < 2 * chance - 1
            return torch.where(is_chosen[:, None, None, None], changed, images)

        grid = self._grid(size, draw("warp", 10))
        if self.elastic:
            knots = draw("elastic", 2 * _KNOTS**2).T.reshape(-1, 2, _KNOTS, _KNOTS)
            bends = F.interpolate(2 * self.elastic * knots, size, mode="bicubic")
            grid = grid + bends.permute(0, 2, 3, 1)
        moves = (self.stretch, self.shear, self.degrees, self.shift, self.elastic, self.flip)
        if self.min_area < 1 or any(moves) or images.shape[2:] != size:
            images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        if self.jitter:
            images = colours.jitter(images, 1 + self.jitter * draw("jitter", 3))
        if self.hue:
            images = colours.turn_hue(images, self.hue * draw("hue", 1)[0])
        if self.greyscale:
            images = sometimes(self.greyscale, "greyscale", colours.grey(images))
        if self.blur:
            images = sometimes(self.blur, "blur", colours.blur(images, draw("sigma", 1)[0]))
        if self.solarize:
            images = sometimes(self.solarize, "solarize", torch.minimum(images, 1 - images))
        if self.erase:
            images = colours.erase(images, self.erase, draw("erase", 5))
        return View(images, grid)

    def _grid(self, size: Size, draws: Tensor) -> Tensor:
        area, turn, slant, side = draws[:4]
        stretches, crop_places, shifts = draws[4:].view(3, 2, -1)  # each (x and y, n)
        zoom = (self.min_area + (self.max_area - self.min_area) * (area + 1) / 2).sqrt()
        extents = zoom * (1 + self.stretch * stretches)
        centers = crop_places * (1 - zoom) + 2 * self.shift * shifts
        width, height = extents
        if self.flip:
            width = width.copysign(side)
        angle, aspect = math.radians(self.degrees) * turn, size[0] / size[1]
        cos, sin = angle.cos(), angle.sin()
        # From output to input coordinates, both −1 to 1; `aspect` keeps rotations rigid.
        rows = [
            [width * cos, height * (self.shear * slant - sin) * aspect, centers[0]],
            [width * sin / aspect, height * cos, centers[1]],
        ]
        matrices = torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)  # (n, 2, 3)
        return F.affine_grid(matrices, [len(zoom), 3, *size], align_corners=False)


PRESETS = {
    "photos": Augmentation(min_area=0.4, stretch=0.1, flip=True, jitter=0.2),
    "markings": Augmentation(
        min_area=0.7, stretch=0.12, shear=0.1, degrees=12, shift=0.04, jitter=0.4, greyscale=0.3
    ),
    "drawings": Augmentation(stretch=0.15, shear=0.15, degrees=12, shift=0.06),
    "people": Augmentation(shift=0.06, flip=True, erase=0.5),
    "any-rotation": Augmentation(min_area=0.7, stretch=0.1, degrees=180, jitter=0.2),
    "none": Augmentation(),
}
# Without labels, these changes are all that says how two images of one thing may differ.
STRONG_PRESETS = {
    "photos": Augmentation(min_area=0.25, stretch=0.15, degrees=10, flip=True, jitter=0.3),
    "markings": Augmentation(
        min_area=0.55, stretch=0.18, shear=0.15, degrees=18, shift=0.06, jitter=0.5, greyscale=0.3
    ),
    "drawings": Augmentation(stretch=0.22, shear=0.22, degrees=18, shift=0.08, elastic=0.06),
    "people": Augmentation(stretch=0.1, shift=0.09, flip=True, jitter=0.15, erase=0.5),
    "any-rotation": Augmentation(min_area=0.55, stretch=0.15, degrees=180, jitter=0.3),
    "none": Augmentation(),
}


def as_float(pixels: Tensor) -> Tensor:
    """From uint8 (n, height, width, 3) to float (n, 3, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2) / 255
