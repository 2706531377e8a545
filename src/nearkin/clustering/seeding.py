"""First centres."""

import math

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.points import Points
from nearkin.distributed.messages import from_leader
from nearkin.kernels.nearest import NearestCenter

_SAMPLE_PER_CENTER, _SMALLEST_SAMPLE = 16, 4096
_MOST_ROUNDS = 256


def spread_centers(points: Points, count: int, random: np.random.Generator) -> Tensor:
    """k-means++ on a global sample: greedy for few centres, and several at a time for many."""
    sample = points.gather(points.draw(max(_SMALLEST_SAMPLE, _SAMPLE_PER_CENTER * count), random))
    per_round = math.ceil(count / _MOST_ROUNDS)
    trials = 2 + int(math.log(count)) if per_round == 1 else per_round
    chosen = [torch.from_numpy(random.integers(len(sample), size=1))]
    lengths = sample.square().sum(1)
    costs = (sample - sample[chosen[0]]).square().sum(1)
    for done in range(1, count, per_round):
        # The lowest of exponential draws over the weights is a weighted draw without replacement.
        keys = torch.from_numpy(random.exponential(size=len(sample))) / (costs + 1e-30)
        rows = keys.topk(min(trials, len(sample)), largest=False).indices
        if per_round == 1:
            options = lengths[rows, None] + lengths - 2 * sample[rows] @ sample.T
            rows = rows[torch.minimum(options, costs).sum(1).argmin()][None]
        chosen.append(rows[: count - done])
        added = sample[chosen[-1]]
        nearest = added if len(added) == 1 else added[NearestCenter(added)(sample)]
        costs = torch.minimum(costs, (sample - nearest).square_().sum(1))
    return from_leader(sample[torch.cat(chosen)])  # ranks on unlike CPUs could round differently
