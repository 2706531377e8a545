"""Changes to the colours of float images (n, 3, height, width), each by its own amount."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.kernels.copying import upload

_ERASED_AREA = (0.02, 0.33)
_ERASED_ASPECT = 3.3
_LUMA = (0.299, 0.587, 0.114)
_SIGMAS = (0.1, 2.0)  # in pixels
_BLUR_RADIUS = 5


def jitter(images: Tensor, factors: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation by `factors` (3, n)."""
    brightness, contrast, saturation = factors[..., None, None, None]
    images = images * brightness
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
    return images.mean(1, keepdim=True).lerp(images, saturation).clamp_(0, 1)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate colours about the grey axis. A third of a turn makes red green."""
    angles, mean = 2 * math.pi * turns[:, None, None, None], images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return (mean + angles.cos() * (images - mean) + angles.sin() * across).clamp_(0, 1)


def grey(images: Tensor) -> Tensor:
    return (images * upload(torch.tensor(_LUMA), images.device)[:, None, None]).sum(1, keepdim=True)


def blur(images: Tensor, draws: Tensor) -> Tensor:
    """Gaussian blur, from the faintest at a draw of −1 to the strongest at 1."""
    sigmas = _SIGMAS[0] + (_SIGMAS[1] - _SIGMAS[0]) * (draws + 1) / 2
    offsets = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    taps = (-((offsets / sigmas[:, None]) ** 2) / 2).softmax(1).repeat_interleave(3, 0)
    planes = F.pad(images, [_BLUR_RADIUS] * 4, mode="replicate").flatten(0, 1)[None]
    for kernel in (taps[:, None, None, :], taps[:, None, :, None]):
        planes = F.conv2d(planes, kernel, groups=len(taps))
    return planes.reshape(images.shape)


def erase(images: Tensor, chance: float, draws: Tensor) -> Tensor:
    """Cover a rectangle with the mean colour. `draws` are (5, n), from −1 to 1."""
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
