"""Setting frames aside to measure a detector. Neighbouring frames are nearly one picture."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.columns import MISSING
from nearkin.data.frames import Frames
from nearkin.seeds import generator

_LARGEST_SHARE = 0.5
_GAP = 0.04  # of a video, between what trains and what is held out
_LONGEST_GAP = 50  # frames
_FEWEST_FRAMES = 5


class FrameSplit(NamedTuple):
    """`kind` is what was held out: "groups", "time", "another set" or "nothing"."""

    training: Frames
    held_out: Frames | None
    kind: str


def hold_out_frames(frames: Frames, share: float, seed: int) -> FrameSplit:
    """Whole groups, or else the last stretch. Both sides must have things in them."""
    counts = frames.counts
    if share and len(frames) >= _FEWEST_FRAMES:
        in_groups = _in_some_groups(frames, share, seed)
        ways = {"groups": (~in_groups, in_groups), "time": _first_and_last(frames, share)}
        for kind, (trains, is_held) in ways.items():
            if counts[trains].any() and counts[is_held].any():
                sides = (frames.take(np.flatnonzero(side)) for side in (trains, is_held))
                return FrameSplit(next(sides), next(sides), kind)
    return FrameSplit(frames, None, "nothing")


def _in_some_groups(frames: Frames, share: float, seed: int) -> NDArray[np.bool_]:
    """Groups are taken at random until they hold the share of the frames that have things."""
    groups = frames.catalog.groups
    codes = groups.codes[frames.counts > 0]
    sizes = np.bincount(codes[codes != MISSING], minlength=len(groups.names))
    room = max(share, _LARGEST_SHARE) * len(codes)
    chosen, held = [], 0
    for group in generator(seed, "holdout").permutation(len(sizes)):
        if held < share * len(codes) and held + sizes[group] <= room:
            chosen.append(group)
            held += sizes[group]
    # A stray frame or two of another group would measure nothing.
    return np.isin(groups.codes, chosen if held >= share * len(codes) / 4 else [])


def _first_and_last(frames: Frames, share: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Of each data set, in the order of the frames' names, with a gap between the two."""
    catalog = frames.catalog
    is_first, is_last = np.zeros((2, len(frames)), bool)
    for domain in np.unique(catalog.domains.codes):
        rows = np.flatnonzero(catalog.domains.codes == domain).tolist()
        rows.sort(key=lambda row: _in_counting_order(catalog.paths[row]))
        start = len(rows) - round(share * len(rows))
        gap = min(_LONGEST_GAP, math.ceil(_GAP * len(rows))) if start < len(rows) else 0
        is_first[rows[: max(0, start - gap)]] = True
        is_last[rows[start:]] = True
    return is_first, is_last


def _in_counting_order(name: str) -> str:
    """So that frame9 comes before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
