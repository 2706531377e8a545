"""Convolutions for weights that never change again, on a CPU.

In each call PyTorch lays the weights out anew for oneDNN. For ResNet-18 that takes as long as three
photos do, which matters to a server, whose batches are small. Here they stay in that layout, and
take in the batch norm that follows them.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

Forward = Callable[[Tensor], Tensor]

_USUAL_BATCH = 16
_ROUNDING = 1e-5  # of an embedding's features


@torch.no_grad()
def pack_convolutions(model: nn.Module, images: Tensor) -> None:
    """The operators are private, so the model stays as it is unless it gives `images` the same.

    It must be in evaluation mode. It keeps a second copy of its weights.
    """
    expected, norms = _run_and_find_norms(model, images)
    forwards: dict[nn.Module, Forward] = dict.fromkeys(norms.values(), lambda maps: maps)
    for own in filter(_is_plain, model.modules()):
        forwards[own] = _packed(fuse_conv_bn_eval(own, norms[own]) if own in norms else own)
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    with suppress(AttributeError, RuntimeError):
        if torch.allclose(model(images), expected, atol=_ROUNDING):
            return
    for layer in forwards:
        del layer.forward


def _run_and_find_norms(model: nn.Module, images: Tensor) -> tuple[Tensor, dict[Any, Any]]:
    """The model's output, and for each convolution the batch norm that was handed its own."""
    last: list[Any] = [None, None]  # convolution, and its output
    norms = {}

    def after_convolution(layer: nn.Module, _: object, output: Tensor) -> None:
        last[:] = layer, output

    def before_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0] is last[1]:
            norms[last[0]] = norm

    with ExitStack() as hooks:
        for layer in model.modules():
            if _is_plain(layer):
                hooks.enter_context(layer.register_forward_hook(after_convolution))
            elif type(layer) is nn.BatchNorm2d and layer.track_running_stats:
                hooks.enter_context(layer.register_forward_pre_hook(before_norm))
        return model(images), norms


def _is_plain(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and "forward" not in vars(layer)
        and layer.groups == 1  # the others have few weights
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    )


def _packed(layer: nn.Conv2d) -> Forward:
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    weight, bias, is_packed = layer.weight, layer.bias, False

    def forward(images: Tensor) -> Tensor:
        nonlocal weight, is_packed
        if not is_packed:  # the best layout depends on the images' size
            usual = [_USUAL_BATCH, *images.shape[1:]]
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, usual)
            is_packed = True
        maps: Tensor = torch.ops.mkldnn._convolution_pointwise(
            images, weight, bias, *geometry, "none", [], ""
        )
        return maps

    return forward
