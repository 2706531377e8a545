"""One model or several, as the teacher of another."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.images.resizing import Size
from nearkin.errors import InputError
from nearkin.models.embedder import Embedder, ImageModel, summed_width

GRID = (4, 4)  # feature maps are compared at this size, which keeps the stored ones small


class Targets(NamedTuple):
    """What the teachers make of some images."""

    embeddings: Tensor  # unit rows (n, dim)
    cells: Tensor  # float16 (n, channels, *GRID), with no channels if they are not wanted

    def to(self, device: torch.device | str) -> "Targets":
        return Targets(self.embeddings.to(device), self.cells.to(device))


class Teachers:
    """Their embeddings side by side, so that a cosine is the mean of the teachers' cosines.

    It is no module, which keeps the teachers out of a method's `state_dict`.
    """

    def __init__(self, models: Sequence[ImageModel]) -> None:
        self.models = [model.eval() for model in models]
        self.dim = sum(model.dim for model in models)
        self.size = largest([model.spec.size for model in models])
        self.know_mirror_images = all(model.spec.mirror for model in models)

    @cached_property
    def channels(self) -> list[int]:
        return [last_map_width(model) for model in self.models]

    @torch.no_grad()
    def embed(self, images: Tensor, with_cells: bool = False, in_bf16: bool = False) -> Targets:
        """For images (n, 3, height, width) of any size."""
        channels = self.channels if with_cells else [0] * len(self.models)
        if not len(images):
            cells = images.new_empty((0, sum(channels), *GRID), dtype=torch.float16)
            return Targets(images.new_empty((0, self.dim)), cells)
        parts = []
        for model, count in zip(self.models, channels, strict=True):
            own = resized(images, model.spec.size)
            with torch.autocast(images.device.type, torch.bfloat16, enabled=in_bf16):
                parts.append(_targets_of(model, own, count > 0).to(images.device))
        embeddings, cells = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
        return Targets(embeddings / len(parts) ** 0.5, cells)

    def of_mirror_images(self, targets: Targets) -> Targets:
        """If they `know_mirror_images`: a mirror image has the same sums, and other signs.

        Its cells are only roughly the same ones, mirrored.
        """
        parts = targets.embeddings.clone().split([model.dim for model in self.models], dim=1)
        for part in parts:
            part[:, summed_width(part.shape[1]) :] *= -1
        return Targets(torch.cat(parts, dim=1), targets.cells.flip(3))


def last_map_width(model: ImageModel) -> int:
    """The channels of its last feature map, or 0 if it offers none, as an ONNX file does not."""
    try:
        return model.map_widths()[-1] if isinstance(model, Embedder) else 0
    except InputError:
        return 0


def _targets_of(model: ImageModel, images: Tensor, with_cells: bool) -> Targets:
    if with_cells and isinstance(model, Embedder):
        embeddings, cells = model.embeddings_and_cells(images)
        # Some networks have cells too large for float16, and only their directions are taught.
        return Targets(embeddings, F.normalize(on_grid(cells)).half())
    return Targets(model(images), images.new_empty((len(images), 0, *GRID), dtype=torch.float16))


def on_grid(cells: Tensor) -> Tensor:
    """A feature map (n, channels, rows, columns) at the size `GRID`.

    Two products do it, since the gradients of PyTorch's resizing are not repeatable on a GPU.
    """
    rows, columns = (
        F.adaptive_avg_pool1d(torch.eye(old, device=cells.device), new).to(cells)
        for old, new in zip(cells.shape[2:], GRID, strict=True)
    )
    return rows.T @ cells @ columns


def largest(sizes: Sequence[Size]) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return max(heights), max(widths)


def resized(images: Tensor, size: Size) -> Tensor:
    """With the filter of a model's resize rule."""
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=bool(len(images)))
