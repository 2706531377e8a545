"""Taming a transformer's outlier activations, so that one uint8 grid suits all of their channels.

A layer norm's output is centred and evened out, and the layers that read it undo that, as in
SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.observing import evaluating
from nearkin.progress import log

_STRENGTH = 0.5  # how much of the unevenness moves into the weights
_SMALLEST = 0.1  # of the median channel's range


@torch.no_grad()
def smooth_activations(model: nn.Module, layers: Mapping[str, nn.Module], batch: Any) -> None:
    """Rescale each layer norm that feeds some of `layers`, unless the output would change."""
    norms = [module for module in model.modules() if isinstance(module, nn.LayerNorm)]
    if not norms:
        return
    readers: dict[Any, list[Any]] = {}
    extremes: dict[Any, tuple[Tensor, Tensor]] = {}
    latest: list[Any] = [None, None]  # a norm and its output

    def after_norm(norm: nn.Module, _: Any, output: Tensor) -> None:
        latest[:] = norm, output

    def before_layer(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm, output = latest
        if inputs[0] is output and norm.weight is not None and norm.weight.ndim == 1:
            readers.setdefault(norm, []).append(layer)
            extremes[norm] = output.flatten(0, -2).aminmax(dim=0)

    dense = [(layer, before_layer) for layer in layers.values() if isinstance(layer, nn.Linear)]
    with evaluating(model, before=dense, after=[(norm, after_norm) for norm in norms]):
        before = model(batch)
    saved = {name: values.clone() for name, values in model.state_dict().items()}
    for norm, its_readers in readers.items():
        _smooth(norm, its_readers, *extremes[norm])
    with evaluating(model):
        if not (model(batch) - before).norm() <= 1e-2 * before.norm():
            log.info("Other layers read this model's layer norms too, so they are not rescaled.")
            model.load_state_dict(saved)


def _smooth(norm: Any, readers: list[Any], lows: Tensor, highs: Tensor) -> None:
    if norm.bias is not None and all(layer.bias is not None for layer in readers):
        middles = (lows + highs) / 2
        norm.bias.sub_(middles)
        for layer in readers:
            layer.bias.add_(layer.weight @ middles)
        lows = lows - middles
        highs = highs - middles
    ranges = torch.maximum(-lows, highs)
    factors = (ranges / ranges.median()).nan_to_num(1, 1).clamp_min(_SMALLEST) ** _STRENGTH
    for values in (norm.weight, norm.bias):
        if values is not None:
            values.div_(factors)
    for layer in readers:
        layer.weight.mul_(factors)
