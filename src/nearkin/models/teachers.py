"""One model or several, as the teacher of another."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.images.resizing import Size
from nearkin.models.embedder import ImageModel, summed_width


class Teachers:
    """Their embeddings side by side, so that a cosine is the mean of the teachers' cosines.

    It is no module, which keeps the teachers out of a method's `state_dict`.
    """

    def __init__(self, models: Sequence[ImageModel]) -> None:
        self.models = [model.eval() for model in models]
        self.dim = sum(model.dim for model in models)
        self.size = largest([model.spec.size for model in models])
        self.know_mirror_images = all(model.spec.mirror for model in models)

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """Unit rows, for images (n, 3, height, width) of any size."""
        if not len(images):
            return images.new_empty((0, self.dim))
        parts = [model(resized(images, model.spec.size)).to(images) for model in self.models]
        return torch.cat(parts, dim=1) / len(parts) ** 0.5  # type: ignore[no-any-return]

    def of_mirror_images(self, embeddings: Tensor) -> Tensor:
        """If they `know_mirror_images`: a mirror image has the same sums, and other signs."""
        parts = embeddings.clone().split([model.dim for model in self.models], dim=1)
        for part in parts:
            part[:, summed_width(part.shape[1]) :] *= -1
        return torch.cat(parts, dim=1)


def largest(sizes: Sequence[Size]) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return max(heights), max(widths)


def resized(images: Tensor, size: Size) -> Tensor:
    """With the filter of a model's resize rule."""
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=bool(len(images)))
