"""Finding a box's pixels again in the next frame, for a small part of what a detector costs."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

Reals = NDArray[np.float64]
Cells = NDArray[np.float32]

_CELLS = 18  # along the patch's longer side
_REACH = 6  # cells each way from where it is expected
_CONTEXT = 1.15  # a plain thing has no pattern but its outline
_FEWEST_CELLS = 3
_FLAT = 1.0  # the grey levels of deviation that noise alone gives a cell
_PULL = 0.1  # the correlation that it costs to lie a whole reach from the expected place


class Match(NamedTuple):
    """A shift in pixels, and the correlation of the patch with what lies there."""

    shift: Reals
    likeness: float


def match_pixels(
    before: Image.Image, after: Image.Image, centre: Reals, sides: Reals, expected: Reals
) -> Match:
    """Of a box from one grey frame to another, near the `expected` shift."""
    limit = np.array(before.size)
    start = np.maximum(centre - _CONTEXT * sides / 2, 0)
    end = np.minimum(centre + _CONTEXT * sides / 2, limit)
    cells = np.rint((end - start) * (_CELLS / (_CONTEXT * sides.max()))).astype(int)
    if cells.min() < _FEWEST_CELLS:
        return Match(expected, 0.0)
    cell = (end - start) / cells
    offset = np.rint(expected / cell)
    back = np.minimum(np.maximum(_REACH - offset, 0), start // cell).astype(int)
    ahead = np.minimum(np.maximum(_REACH + offset, 0), (limit - end) // cell).astype(int)
    patch = _sampled(before, start, end, cells)
    area = _sampled(after, start - back * cell, end + ahead * cell, cells + back + ahead)
    likeness = _correlations(patch, area)
    across, down = (np.arange(-back[axis], ahead[axis] + 1) - offset[axis] for axis in (0, 1))
    merit = likeness - _PULL / _REACH**2 * (across**2 + down[:, None] ** 2)
    row, column = divmod(int(merit.argmax()), merit.shape[1])
    peak = np.array([_peak(likeness[row], column), _peak(likeness[:, column], row)])
    return Match((peak - back) * cell, float(likeness[row, column]))


def _sampled(grey: Image.Image, start: Reals, end: Reals, cells: NDArray[np.int_]) -> Cells:
    (left, top), (right, bottom) = start.tolist(), end.tolist()
    box = max(left, 0), max(top, 0), min(right, grey.width), min(bottom, grey.height)
    return np.asarray(grey.resize(cells.tolist(), Image.Resampling.BILINEAR, box), np.float32)


def _correlations(patch: Cells, area: Cells) -> Cells:
    """Of the patch with each place in the area."""
    level = patch.sum() / patch.size
    pattern, area = (patch - level).ravel(), area - level
    windows = sliding_window_view(area, patch.shape)
    products = (windows.reshape(-1, patch.size) @ pattern).reshape(windows.shape[:2])
    down, across = map(_running_sums, area.shape, patch.shape)
    energies = down @ area**2 @ across.T - (down @ area @ across.T) ** 2 / patch.size
    noise = _FLAT**2 * patch.size
    correlations: Cells = products / np.sqrt((energies + noise) * (pattern @ pattern + noise))
    return correlations


@cache
def _running_sums(length: int, width: int) -> Cells:
    """The matrix that sums each run of `width` values."""
    runs = length - width + 1
    return np.tri(runs, length, width - 1, np.float32) - np.tri(runs, length, -1, np.float32)


def _peak(values: Cells, place: int) -> float:
    """The top of the parabola through a value and its two neighbours."""
    if not 0 < place < len(values) - 1:
        return place
    before, at, after = values[place - 1 : place + 2].tolist()
    bend = 2 * at - before - after
    return place + (max(-0.5, min(0.5, (after - before) / (2 * bend))) if bend > 0 else 0.0)
