"""Giving a layer's output channels one size, so that one codebook suits them all."""

from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.layers import Layer, compressed_layers
from nearkin.compression.norms import running_norms
from nearkin.compression.observing import evaluating

_SMALLEST = 0.1  # of the median channel; a smaller one is nearly dead, and need not grow


def channel_sizes(weight: Tensor) -> Tensor:
    """Each output channel's length, as a multiple of the median channel's."""
    sizes: Tensor = weight.flatten(1).norm(dim=1)
    return (sizes / sizes.median()).nan_to_num(1, 1).clamp_min(_SMALLEST)


@torch.no_grad()
def equalize_channels(model: nn.Module, batch: Any) -> None:
    """Rescale the prepared layers that feed a batch norm, and let the norm undo that.

    If the model's output would change, as when something else reads such a layer, nothing does.
    """
    with evaluating(model):
        before, pairs = _run_and_find_pairs(model, batch)
        saved = {name: values.clone() for name, values in model.state_dict().items()}
        for layer, norm in pairs:
            factors = 1 / channel_sizes(layer.weight)
            layer.latent.mul_(factors.view(-1, *[1] * (layer.latent.ndim - 1)))
            for values in (layer.module.bias, norm.running_mean):
                if values is not None:
                    values.mul_(factors)
            norm.running_var.add_(norm.eps).mul_(factors**2).sub_(norm.eps).clamp_min_(0)
        if not (model(batch) - before).norm() <= 1e-2 * before.norm():
            model.load_state_dict(saved)


def _run_and_find_pairs(model: nn.Module, batch: Any) -> tuple[Tensor, list[tuple[Layer, Any]]]:
    layers = {layer.module: layer for layer in compressed_layers(model).values()}
    latest: list[Any] = [None, None]  # a layer and its output
    pairs = {}

    def after_layer(module: nn.Module, _: Any, output: Tensor) -> None:
        latest[:] = layers[module], output

    def before_norm(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0] is latest[1] and len(latest[0].latent) == norm.num_features:
            pairs[norm] = latest[0]

    norms = [(norm, before_norm) for norm in running_norms(model)]
    with evaluating(model, before=norms, after=[(module, after_layer) for module in layers]):
        return model(batch), [(layer, norm) for norm, layer in pairs.items()]
