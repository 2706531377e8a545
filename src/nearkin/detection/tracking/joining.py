"""Joining the pieces of a track that was broken, as when its thing was hidden for a while."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from nearkin.detection.detections import Detections
from nearkin.detection.tracking.tracks import Track
from nearkin.detection.tracking.views import best_and_varied

_LONGEST_GAP = 5.0  # seconds
_LEAD = 0.05  # in cosines, over the tracks that are surely other things
_REACH = 2.0  # lengths of its box from the line that it was heading along, and as many a second


def joined(tracks: Sequence[Track], least_similarity: float) -> list[Track]:
    """In the order that they begin.

    Two pieces must be clearly more alike than either is to any track that was in view with it,
    since those are surely other things. So among look-alikes, nothing is joined.
    """
    tracks = sorted(tracks, key=lambda track: (track.frames[0], track.found.boxes[0, 0]))
    bars = np.full(len(tracks), least_similarity)
    for pair in _overlapping(tracks):
        rivalry = _similarity(*(tracks[at] for at in pair))
        bars[[*pair]] = np.maximum(bars[[*pair]], rivalry + _LEAD)
    links = [(_similarity(tracks[a], tracks[b]), a, b) for a, b in _within_reach(tracks)]
    following: dict[int, int] = {}
    followers: set[int] = set()
    for similarity, earlier, later in sorted(links, reverse=True):
        is_free = earlier not in following and later not in followers
        if is_free and similarity > max(bars[earlier], bars[later]):
            following[earlier] = later
            followers.add(later)
    chains = [[first] for first in range(len(tracks)) if first not in followers]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return [_as_one([tracks[at] for at in chain]) for chain in chains]


def _overlapping(tracks: Sequence[Track]) -> Iterator[tuple[int, int]]:
    """The pairs that share a frame, among tracks in the order that they begin."""
    firsts = [int(track.frames[0]) for track in tracks]
    for earlier, track in enumerate(tracks):
        for later in range(earlier + 1, bisect_right(firsts, track.frames[-1])):
            if track.meets(tracks[later]):
                yield earlier, later


def _within_reach(tracks: Sequence[Track]) -> Iterator[tuple[int, int]]:
    firsts = [int(track.frames[0]) for track in tracks]
    for earlier, track in enumerate(tracks):
        start, sides = np.split(track.found.boxes[-1], 2)
        for later in range(bisect_right(firsts, track.frames[-1]), len(tracks)):
            if (gap := tracks[later].start - track.end) > _LONGEST_GAP:
                break
            offset, heading = tracks[later].found.boxes[0, :2] - start, track.velocity * gap
            along = np.clip(offset @ heading / max(heading @ heading, 1e-9), 0, 1)
            if np.linalg.norm(offset - along * heading) <= _REACH * (1 + gap) * sides.max():
                yield earlier, later


def _similarity(first: Track, second: Track) -> float:
    """The mean cosine of a view to the other track's nearest."""
    own, others = (np.stack([view.vector for view in each.views]) for each in (first, second))
    cosines = own @ others.T
    return float(cosines.max(0).mean() + cosines.max(1).mean()) / 2


def _as_one(pieces: Sequence[Track]) -> Track:
    boxes = np.concatenate([piece.found.boxes for piece in pieces])
    scores = np.concatenate([piece.found.scores for piece in pieces])
    return Track(
        np.concatenate([piece.frames for piece in pieces]),
        Detections(boxes, scores),
        pieces[0].start,
        pieces[-1].end,
        pieces[-1].velocity,
        best_and_varied([view for piece in pieces for view in piece.views]),
    )
