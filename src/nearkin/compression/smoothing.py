"""Taming a transformer's outlier activations, so that one uint8 grid suits all of their channels.

A layer norm's output is centred and evened out, and the layers that read it undo that, as in
SmoothQuant (Xiao et al., 2023).
"""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.equalizing import keeping_output
from nearkin.compression.layers import Layer, compressed_layers

_STRENGTH = 0.5  # how much of the unevenness moves into the weights
_SMALLEST = 0.1  # of the median channel's range


@torch.no_grad()
def smooth_activations(model: nn.Module, batch: Any) -> None:
    """Rescale each layer norm that feeds prepared linear layers, unless the output would change."""
    if not any(isinstance(module, nn.LayerNorm) for module in model.modules()):
        return
    readers: dict[Any, list[Layer]] = {}
    extremes: dict[Any, tuple[Tensor, Tensor]] = {}
    layers = {layer.module: layer for layer in compressed_layers(model).values()}
    latest: list[Any] = [None, None]  # a norm and its output

    def after_norm(norm: nn.Module, _: Any, output: Tensor) -> None:
        latest[:] = norm, output

    def before_layer(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm, output = latest
        if inputs[0] is output and norm.weight is not None and norm.weight.ndim == 1:
            readers.setdefault(norm, []).append(layers[module])
            extremes[norm] = output.flatten(0, -2).aminmax(dim=0)

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.LayerNorm):
                hooks.enter_context(module.register_forward_hook(after_norm))
            elif isinstance(module, nn.Linear) and module in layers:
                hooks.enter_context(module.register_forward_pre_hook(before_layer))
        with keeping_output(model, batch):
            hooks.close()
            for norm, its_readers in readers.items():
                _smooth(norm, its_readers, *extremes[norm])


def _smooth(norm: Any, readers: list[Layer], lows: Tensor, highs: Tensor) -> None:
    if norm.bias is not None and all(layer.module.bias is not None for layer in readers):
        middles = (lows + highs) / 2
        norm.bias.sub_(middles)
        for layer in readers:
            layer.module.bias.add_(layer.weight @ middles)
        lows, highs = lows - middles, highs - middles
    ranges = torch.maximum(-lows, highs)
    factors = (ranges / ranges.median()).nan_to_num(1, 1).clamp_min(_SMALLEST) ** _STRENGTH
    for values in (norm.weight, norm.bias):
        if values is not None:
            values.div_(factors)
    for layer in readers:
        layer.latent.mul_(factors)
