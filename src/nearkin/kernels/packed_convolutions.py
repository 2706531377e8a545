"""Convolutions whose weights stay in the layout that oneDNN computes in.

PyTorch lays the weights out anew in each call. For ResNet-18 that takes as long as embedding three
photos, which matters to a server, whose batches are small.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeGuard

import torch
from torch import Tensor, nn

Forward = Callable[[Tensor], Tensor]

_USUAL_BATCH = 16


def pack_convolutions(module: nn.Module) -> None:
    """For inference with weights that never change again. It keeps a second copy of them."""
    for layer in module.modules():
        if _is_plain(layer) and _packing_works():
            layer.forward = _packed(layer)  # type: ignore[assignment, method-assign]


def _is_plain(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and layer.weight.is_cpu
        and layer.weight.dtype == torch.float32
        and layer.groups == 1  # the others have few weights
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    )


def _packed(layer: nn.Conv2d) -> Forward:
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    weight = None

    def forward(images: Tensor) -> Tensor:
        nonlocal weight
        if weight is None:
            usual = [_USUAL_BATCH, *images.shape[1:]]
            weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *geometry, usual)
        maps: Tensor = torch.ops.mkldnn._convolution_pointwise(
            images, weight, layer.bias, *geometry, "none", [], ""
        )
        return maps

    return forward


@cache
@torch.no_grad()
def _packing_works() -> bool:
    """The operators are private, and not every build has them."""
    layer = nn.utils.skip_init(nn.Conv2d, 3, 4, 3, stride=2, padding=1)
    for values in layer.parameters():
        values.copy_(torch.arange(values.numel()).sin().view_as(values))
    images = torch.arange(150.0).cos().view(2, 3, 5, 5)
    try:
        return torch.allclose(_packed(layer)(images), layer(images), atol=1e-4)
    except (AttributeError, RuntimeError):
        return False
