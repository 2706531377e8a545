"""The network that finds things: a backbone's feature maps, joined, and a box from each cell."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.models.embedder import Embedder

_WIDTH = 64
_FIRST_SCORE = 0.02  # nearly every cell is background
_FIRST_REACH = 24  # pixels from a cell to each side of its box
_MOST_LOG_REACH = 8


class DetectorNetwork(nn.Module):
    """`embedder` only lends its backbone's maps, of which the finest sets the grid of cells."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder
        self.head = _Head(embedder.map_widths()).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From float images (batch, 3, height, width) in [0, 1], for each cell:

        the logit that a thing's centre is there, (batch, rows, columns), and that thing's left,
        top, right and bottom in pixels, (batch, rows, columns, 4).
        """
        with self.embedder.backbone_gradients():
            _, maps = self.embedder.features_and_maps(images)
        cells = self.head(maps).permute(0, 2, 3, 1)
        centres = cell_centres(cells, images)
        reaches = cells[..., 1:].clamp(max=_MOST_LOG_REACH).exp()
        return cells[..., 0], torch.cat([centres - reaches[..., :2], centres + reaches[..., 2:]], 3)


def cell_centres(cells: Tensor, images: Tensor) -> Tensor:
    """(rows, columns, 2): x and y in the images' pixels, for cells (batch, rows, columns, …)."""
    ys, xs = (
        (torch.arange(count, device=cells.device) + 0.5) * side / count
        for count, side in zip(cells.shape[1:3], images.shape[2:], strict=True)
    )
    return torch.stack(torch.broadcast_tensors(xs[None], ys[:, None]), dim=2)


class _Head(nn.Module):
    """Coarse maps know what is there, and fine ones where. Each is added to the next finer."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.entries = nn.ModuleList(_layer(width, 1) for width in widths)
        self.blends = nn.ModuleList(_layer(_WIDTH, 3) for _ in widths)
        self.body = nn.Sequential(_layer(_WIDTH, 3), _layer(_WIDTH, 3))
        self.exit = nn.Conv2d(_WIDTH, 5, 1)
        starts = [math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)), *[math.log(_FIRST_REACH)] * 4]
        nn.init.normal_(self.exit.weight, std=0.01)
        self.exit.bias = nn.Parameter(torch.tensor(starts))

    def forward(self, maps: list[Tensor]) -> Tensor:
        joined = None
        for features, enter, blend in reversed(
            [*zip(maps, self.entries, self.blends, strict=True)]
        ):
            cells = enter(features)
            if joined is not None:
                cells = cells + F.interpolate(joined, cells.shape[2:])
            joined = blend(cells)
        cells = self.body(joined)
        with torch.autocast(cells.device.type, enabled=False):  # bf16 would blur the box's edges
            outputs: Tensor = self.exit(cells.float())
        return outputs


def _layer(inputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, _WIDTH, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU())
