"""Whether matched points lie in the same arrangement in both images.

Bodies bend, so no single transform is fitted. A match is supported by each nearby match that lies
in about the same direction, and at about the same distance, in both images.
"""

import numpy as np
from numpy.typing import NDArray

# In the unit of `Features.points`.
_NEARBY = 0.15
_SAME_PLACE = 0.03  # nearer points describe mostly the same pixels, so they are no support
_SLACK = 0.01
_STRETCH = 0.25  # of the distance between two matches; it also allows a turn of 14°


def count_support(pairs: NDArray[np.float32]) -> NDArray[np.int64]:
    """For matches (n, 4) of x and y in one image and in the other: how many agree with each."""
    here, there = np.ascontiguousarray(pairs).view(np.complex64).T
    steps_here = here[:, None] - here
    steps_there = there[:, None] - there
    distances = np.abs(steps_here)
    are_apart = np.minimum(distances, np.abs(steps_there)) > _SAME_PLACE
    agree = np.abs(steps_here - steps_there) < _SLACK + _STRETCH * distances
    support: NDArray[np.int64] = (agree & are_apart & (distances < _NEARBY)).sum(1)
    return support
