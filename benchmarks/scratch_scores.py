"""How good the features are that a network has learned without labels."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fashion import SIDE
from nearkin.data.transforms.augment import as_float
from scratch_references import BATCHED_TRANSFORM, GRID, as_pixels

NEIGHBOURS = 20
MATCHED_IMAGES = 2000


def nearest_neighbours(known: Tensor, labels: Tensor, asked: Tensor, truth: Tensor) -> float:
    """The nearest training images by cosine vote, each with a weight of exp(cosine / 0.1)."""
    known, right = F.normalize(known), 0
    for rows, wanted in zip(F.normalize(asked).split(1000), truth.split(1000), strict=True):
        cosines, places = (rows @ known.T).topk(NEIGHBOURS)
        votes = (F.one_hot(labels[places]) * (cosines / 0.1).exp()[..., None]).sum(1)
        right += int((votes.argmax(1) == wanted).sum())
    return 100 * right / len(truth)


@torch.enable_grad()
def linear_probe(known: Tensor, labels: Tensor, asked: Tensor, truth: Tensor) -> float:
    """Logistic regression on standardised features."""
    deviation, mean = torch.std_mean(known, 0)
    known, asked = ((each - mean) / (deviation + 1e-4) for each in (known, asked))
    probe = torch.nn.Linear(known.shape[1], int(labels.max()) + 1, device=known.device)
    optimizer = torch.optim.LBFGS(
        probe.parameters(), max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(probe(known), labels) + 1e-4 * probe.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return 100 * float((probe(asked).argmax(1) == truth).float().mean())


def matched_cells(maps: Callable[[Tensor], Tensor], images: np.ndarray, device) -> float:
    """Of the cells that two views share, those whose likest cell is the one at the same place."""
    pixels = as_pixels(images[:MATCHED_IMAGES], device)
    views = [BATCHED_TRANSFORM.view(pixels, (SIDE, SIDE), range(len(pixels)), n) for n in (0, 1)]
    first, second = (F.normalize(maps(view.images)).flatten(2) for view in views)
    places = [view.locations(GRID, GRID).flatten(1, 2) for view in views]
    distances, nearest = torch.cdist(*places).min(2)
    is_shared = distances < 0.5 / GRID  # a quarter of an uncropped cell's side
    return 100 * float(((first.mT @ second).argmax(2) == nearest)[is_shared].float().mean())


def in_batches(embed: Callable[[Tensor], Tensor], images: np.ndarray, device) -> Tensor:
    parts = np.array_split(images, len(images) // 500 + 1)
    return torch.cat([embed(as_float(as_pixels(part, device))) for part in parts])
