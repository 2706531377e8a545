"""How much an error in each layer's output moves the model's embeddings."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.observing import evaluating


def output_sensitivities(
    model: nn.Module, layers: Mapping[str, nn.Module], batches: Iterable[Tensor]
) -> dict[str, Tensor]:
    """For each output channel: the embedding's squared error, if noise of variance 1 is added.

    The squared gradient along a random direction estimates that with one backward pass.
    """
    sums: dict[str, Tensor] = {}
    random = torch.Generator().manual_seed(0)
    count = 0

    def add(name: str, gradient: Tensor) -> None:
        axis = -1 if isinstance(layers[name], nn.Linear) else 1
        squares = gradient.float().movedim(axis, 0).flatten(1).square().sum(1)
        sums[name] = sums.get(name, 0) + squares

    def watch(name: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        if output.requires_grad:
            output.register_hook(partial(add, name))

    hooks = [(module, partial(watch, name)) for name, module in layers.items()]
    with evaluating(model, after=hooks), torch.enable_grad():
        for batch in batches:
            inputs = batch.detach().requires_grad_()
            embeddings = model(inputs)
            directions = torch.randn(embeddings.shape, generator=random).to(embeddings)
            torch.autograd.grad(embeddings, inputs, directions)
            count += len(batch)
    return {name: total / count for name, total in sums.items()}
