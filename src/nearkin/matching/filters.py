"""Blurs, directions and local extremes of grey images, in NumPy alone."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Taps = tuple[float, ...]

_BLOCK = 16  # rows that one small matrix product filters


@cache
def band(taps: Taps, outputs: int, step: int = 1) -> Floats:
    """(outputs, inputs): the matrix that applies the taps at every `step`-th input."""
    matrix = np.zeros((outputs, (outputs - 1) * step + len(taps)), np.float32)
    for row in range(outputs):
        matrix[row, row * step : row * step + len(taps)] = taps
    return matrix


def filter_down(padded: Floats, taps: Taps) -> Floats:
    """Each column's sliding weighted sums, so `len(taps) - 1` rows fewer.

    Matrix products are several times as fast as adding shifted copies.
    """
    height = len(padded) - len(taps) + 1
    block = min(_BLOCK, height)
    matrix = band(taps, block)
    windows = sliding_window_view(padded, matrix.shape[1], axis=0).swapaxes(1, 2)
    filtered = np.empty((height, padded.shape[1]), np.float32)
    whole = filtered[: height - height % block].reshape(-1, block, padded.shape[1])
    np.matmul(matrix, windows[::block], out=whole)
    np.matmul(matrix, windows[-1], out=filtered[-block:])
    return filtered


def blur(pixels: Floats, deviation: float) -> Floats:
    """Gaussian, cut off at three deviations. The image is mirrored at its edges."""
    radius = int(3 * deviation + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    taps = tuple((bell / bell.sum()).tolist())
    padded = np.pad(pixels, radius, mode="symmetric")
    return filter_down(filter_down(padded.T, taps).T, taps)


def is_extreme(values: Floats) -> NDArray[np.bool_]:
    """Whether each value is the highest or the lowest of the 5 × 5 around it."""
    padded = np.pad(values, 2, mode="edge")
    extremes = []
    for extreme in (np.maximum, np.minimum):
        best = padded
        for _ in range(2):
            of_two = extreme(best[:-1], best[1:])
            best = extreme(extreme(of_two[:-3], of_two[2:-1]), best[4:]).T
        extremes.append(values == best)
    found: NDArray[np.bool_] = extremes[0] | extremes[1]
    return found


def eighths_of_a_turn(down: Floats, across: Floats) -> Floats:
    """`arctan2` from −4 to 4, within a tenth of a degree. NumPy's is seldom vectorised."""
    rise, run = np.abs(down), np.abs(across)
    tangent = (rise - run) / (rise + run + 1e-20)  # of the angle from the diagonal
    size = np.abs(tangent)
    from_upright = 1 - tangent * (1 + (1 - size) * (0.3116 + 0.0844 * size))
    angle: Floats = np.copysign(2 - np.copysign(from_upright, across), down)
    return angle
