"""Random changes that leave an image's identity alone, applied to whole batches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.images import Size
from nearkin.seeds import generator

_ERASED_AREA = (0.02, 0.33)
_ERASED_ASPECT = 3.3


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. Each image draws its own, uniformly."""

    min_area: float = 1.0  # of the crop
    stretch: float = 0.0  # of each axis
    shear: float = 0.0
    degrees: float = 0.0
    shift: float = 0.0  # as a share of the side
    flip: bool = False
    jitter: float = 0.0  # of brightness, contrast and saturation
    erase: float = 0.0  # the chance of covering a rectangle with the mean colour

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
        images = as_float(pixels)
        if not len(images):
            return images.new_empty((0, 3, *size))

        def draw(kind: str, count: int) -> Tensor:  # (count, n), uniform in [−1, 1)
            values = generator(*key, kind).uniform(-1, 1, (places.stop, count))[places.start :]
            return torch.from_numpy(values.T.astype(np.float32)).to(images.device)

        if self.min_area < 1 or any(
            (self.stretch, self.shear, self.degrees, self.shift, self.flip)
        ):
            images = self._warp(images, size, draw("warp", 10))
        if self.jitter:
            images = _jitter(images, 1 + self.jitter * draw("jitter", 3))
        if self.erase:
            images = _erase(images, self.erase, draw("erase", 5))
        return images

    def _warp(self, images: Tensor, size: Size, draws: Tensor) -> Tensor:
        area, turn, slant, side = draws[:4]
        stretches, crop_places, shifts = draws[4:].view(3, 2, -1)  # each (x and y, n)
        zoom = (self.min_area + (1 - self.min_area) * (area + 1) / 2).sqrt()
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
        grid = F.affine_grid(matrices, [len(images), 3, *size], align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


PRESETS = {
    "photos": Augmentation(min_area=0.4, stretch=0.1, flip=True, jitter=0.2),
    "drawings": Augmentation(stretch=0.15, shear=0.15, degrees=12, shift=0.06),
    "people": Augmentation(shift=0.06, flip=True, erase=0.5),
    "any-rotation": Augmentation(min_area=0.7, stretch=0.1, degrees=180, jitter=0.2),
    "none": Augmentation(),
}


def as_float(pixels: Tensor) -> Tensor:
    """From uint8 (n, height, width, 3) to float (n, 3, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2) / 255


def _jitter(images: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = factors[..., None, None, None]
    images = images * brightness
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
    return images.mean(1, keepdim=True).lerp(images, saturation).clamp_(0, 1)


def _erase(images: Tensor, chance: float, draws: Tensor) -> Tensor:
    chosen, area, aspect, row, column = (draws + 1) / 2
    area = (_ERASED_AREA[0] + area * (_ERASED_AREA[1] - _ERASED_AREA[0])) * (chosen < chance)
    aspect = _ERASED_ASPECT ** (2 * aspect - 1)

    def covered(pixels: int, extent: Tensor, place: Tensor) -> Tensor:  # (n, pixels)
        extent = extent.clamp(max=1)[:, None]
        centers = (torch.arange(pixels, device=images.device) + 0.5) / pixels
        offsets = centers - place[:, None] * (1 - extent)
        return (offsets >= 0) & (offsets < extent)

    rows = covered(images.shape[2], (area * aspect).sqrt(), row)
    columns = covered(images.shape[3], (area / aspect).sqrt(), column)
    inside = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(inside, images.mean((2, 3), keepdim=True), images)
