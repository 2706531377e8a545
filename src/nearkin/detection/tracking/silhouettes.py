"""On plain ground, a thing's silhouette says how its box has changed as it bent or turned."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from nearkin.detection.tracking.pixels import Reals

_CELLS = 32
_MARGIN = 0.15  # of the box's longer side, all round it
_GROUND = 0.2  # of the thing's contrast, within which a cell is ground
_PLAIN_SHARE = 0.8  # of the rim, which must be ground
_SAME_AREA = 1.15  # a larger change means that something else has come in
_SIDE_PER_SPREAD = 3.7  # between a rectangle's 3.5 and an ellipse's 4
_PLACES = (np.arange(_CELLS) + 0.5) / _CELLS


class Silhouette(NamedTuple):
    """In pixels. `spread` is the standard deviation across and down."""

    area: float
    centre: Reals
    spread: Reals


def silhouette_in(grey: Image.Image, centre: Reals, sides: Reals) -> Silhouette | None:
    """Of what lies in and near a box. None unless the ground around it is plain."""
    reach = sides / 2 + _MARGIN * sides.max()
    start, end = np.maximum(centre - reach, 0), np.minimum(centre + reach, grey.size)
    if (end <= start).any():
        return None
    window = grey.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, (*start, *end))
    cells = np.asarray(window, np.float64)
    rim = np.sort(np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]]))
    ground = rim[len(rim) // 2]
    contrast = np.abs(cells - ground)
    faint = _GROUND * contrast.max()
    if np.count_nonzero(np.abs(rim - ground) < faint) < _PLAIN_SHARE * len(rim):
        return None
    covered = (contrast / faint - 1).clip(0, 1)
    profiles = np.stack([covered.sum(0), covered.sum(1)]) / covered.sum()
    mean, size = profiles @ _PLACES, end - start
    spread = np.sqrt(np.maximum(profiles @ _PLACES**2 - mean**2, 0))
    return Silhouette(covered.mean() * size.prod(), start + mean * size, spread * size)


def fitted(
    found: Silhouette | None, expected: Silhouette, centre: Reals, sides: Reals
) -> tuple[Reals, Reals] | None:
    """The centre and sides of the box that fits `found`, as the given box fits `expected`."""
    if found is None or not 1 / _SAME_AREA < found.area / expected.area < _SAME_AREA:
        return None
    grown = _SIDE_PER_SPREAD * (found.spread - expected.spread)
    return centre + found.centre - expected.centre, np.maximum(sides + grown, sides / 2)
