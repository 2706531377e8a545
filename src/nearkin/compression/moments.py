"""How a layer's inputs vary together, which says what an error in each weight costs.

Shapes: a layer's inputs are cut into B blocks of d. Each group of a convolution has its own.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.compression.observing import evaluating

_WIDEST_BLOCK = 1536  # the work grows with the square, and wider blocks gain little
_ROWS_PER_BATCH = 2048
_DAMPING = 0.01
_DAMPING_FOR_FEW_ROWS = 0.1  # times inputs over rows: a small sample shows chance correlations


@torch.no_grad()
def input_moments(
    model: nn.Module, layers: Mapping[str, nn.Module], batches: Iterable[Any]
) -> dict[str, Tensor]:
    """(B, d, d) for each linear layer and 2-d convolution that runs: its inputs' mean products."""
    names: dict[nn.Module, str] = {
        module: name for name, module in layers.items() if isinstance(module, nn.Linear | nn.Conv2d)
    }
    sums: dict[str, Tensor] = {}
    counts = dict.fromkeys(names.values(), 0)

    def add(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        name = names[module]
        rows = _input_rows(module, inputs[0].float())
        width = rows.shape[1] // getattr(module, "groups", 1)
        blocks = rows.unflatten(1, (-1, _block_width(width))).transpose(0, 1)  # (B, rows, d)
        if name in sums:
            sums[name].baddbmm_(blocks.mT, blocks)
        else:
            sums[name] = blocks.mT @ blocks
        counts[name] += len(rows)

    with evaluating(model, before=[(module, add) for module in names]):
        for batch in batches:
            model(batch)
    return {name: _damped(total, counts[name]) for name, total in sums.items()}


def _block_width(width: int) -> int:
    return next(d for d in range(min(width, _WIDEST_BLOCK), 0, -1) if width % d == 0)


def _input_rows(module: Any, inputs: Tensor) -> Tensor:
    """A sample of what the layer's flattened weights are multiplied with, (rows, inputs)."""
    if isinstance(module, nn.Linear):
        rows = inputs.reshape(-1, inputs.shape[-1])
        return rows[_some(len(rows))]
    windows = F.pad(inputs, module._reversed_padding_repeated_twice)
    for axis, size, stride, gap in zip(
        (2, 3), module.kernel_size, module.stride, module.dilation, strict=True
    ):
        windows = windows.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    windows = windows.movedim(1, 3)  # (images, rows, columns, channels, height, width)
    places = windows.shape[:3]
    return windows[torch.unravel_index(_some(places.numel()), places)].flatten(1)


def _some(count: int) -> Tensor:
    """At random, since even steps could meet the same place in every image."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_ROWS_PER_BATCH]


def _damped(sums: Tensor, rows: int) -> Tensor:
    moments = sums.div_(rows)
    squares = moments.diagonal(dim1=1, dim2=2)
    share = _DAMPING + _DAMPING_FOR_FEW_ROWS * squares.shape[1] / rows
    typical = squares.mean(1, keepdim=True)
    squares += torch.where(typical > 0, share * typical, 1)
    return moments
