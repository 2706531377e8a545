"""Which classes, and which features, a step of the head looks at."""

import math

import numpy as np
import torch
from torch import Tensor

from nearkin.seeds import generator, uniform_at


def draw_count(num_classes: int, rate: float) -> int:
    """Classes drawn per step. With two, every image has a negative."""
    return min(num_classes, max(2, math.ceil(rate * num_classes)))


def draw_classes(num_classes: int, rate: float, rows: range, *key: int) -> Tensor:
    """One class from each run of about 1 / rate consecutive ids; those in `rows`, rising.

    The draw is the same however the classes are divided, and costs only what it returns.
    """
    runs = draw_count(num_classes, rate)
    # Moving the boundaries each step lets every class fall in long and short runs alike.
    shift = int(generator(*key, "boundaries").integers(runs))
    first = max(0, rows.start * runs // num_classes - 1)
    last = min(runs, rows.stop * runs // num_classes + 1)
    boundaries = (np.arange(first, last + 1) * num_classes + shift) // runs
    offsets = uniform_at(range(first, last), *key, "negatives") * np.diff(boundaries)
    drawn = boundaries[:-1] + offsets.astype(np.int64)
    return torch.from_numpy(drawn[(drawn >= rows.start) & (drawn < rows.stop)])


def with_classes(drawn: Tensor, needed: Tensor) -> Tensor:
    """The union of many rising ids with a few others, without sorting them all."""
    many = drawn.numpy()
    few = torch.from_numpy(np.sort(needed.numpy())).unique_consecutive().numpy()
    places = np.searchsorted(many, few)
    is_new = np.searchsorted(many, few, side="right") == places
    return torch.from_numpy(np.insert(many, places[is_new], few[is_new]))


def log_counts_of(sample: Tensor, certain: Tensor, num_classes: int, rate: float) -> Tensor:
    """How many classes each sampled one stands for: itself if `certain`, or else its whole run."""
    counts = torch.full(sample.shape, math.log(num_classes / draw_count(num_classes, rate)))
    places = np.searchsorted(sample.numpy(), np.sort(certain.numpy()))
    return counts.index_fill_(0, torch.from_numpy(places), 0.0)


def draw_feature_mask(dim: int, kept: int, *key: int) -> Tensor:
    """(dim,) with ones at `kept` random places."""
    return torch.from_numpy(generator(*key, "features").permutation(dim) < kept).float()
