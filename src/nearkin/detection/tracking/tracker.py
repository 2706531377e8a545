"""Deciding which detection continues which trail."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from nearkin.data.images.video import Frame
from nearkin.detection.detections import Detections
from nearkin.detection.tracking.assignment import cheapest_pairs
from nearkin.detection.tracking.pixels import Reals
from nearkin.detection.tracking.trails import Sighting, Trail, sightings_in

_LOST_SECONDS = 1.0  # after which only its appearance can continue a track
_MOMENT_SECONDS = 0.3  # in a time-lapse, a real thing may well be seen only once
# How far a thing is expected to lie from its trail, in lengths of its box.
_JITTER = 0.15
_DRIFT = 0.5  # more each second
_BLIND_DRIFT = 0.5  # and more again each second that its pixels were not followed
_YOUTH = 1.5  # the cost of a new trail, which may be a second box on a followed thing
_TAIL = 4  # Student's degrees of freedom, since things sometimes dart
_SIZE_SPREAD = 0.3  # of the logarithms of a box's sides
_COLOUR_SPREAD = 0.04  # of the cosine
_MOST_COST = 12.0
_MOST_WEAK_COST = 3.0


class Tracker:
    """Call `advance` with each frame, and then `observe` if the detector has looked at it.

    Args:
        threshold: the score from which a detection begins a trail. A weaker one can continue it.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._trails: list[Trail] = []
        self._recent: list[tuple[Frame, Image.Image]] = []  # from the last look on, in grey

    def advance(self, frame: Frame) -> None:
        grey = frame.picture("L")
        for previous, before in self._recent[-1:]:
            for trail in self._trails:
                trail.advance(frame, frame.seconds - previous.seconds, before, grey)
        self._recent.append((frame, grey))

    def observe(self, image: Image.Image, found: Detections) -> list[Trail]:
        """Returns the trails that have ended."""
        *earlier, (frame, grey) = self._recent
        greys = {each.number: picture for each, picture in self._recent}
        self._recent = [(frame, grey)]
        sightings = sightings_in(image, found, self._threshold)
        sure = [each for each in sightings if each.score >= self._threshold]
        pairs, new = _paired(self._trails, sure, frame.seconds, _MOST_COST)
        fresh = [each for each in self._trails if each not in pairs and not each.missed_looks]
        pairs |= _paired(fresh, sightings[len(sure) :], frame.seconds, _MOST_WEAK_COST)[0]
        for sighting in new:
            self._trails.append(trail := Trail(frame.seconds, sighting))
            trail.reach_back(earlier[1:], grey)
            pairs[trail] = sighting
        for trail in self._trails:
            if trail in pairs:
                trail.see(frame, image, pairs[trail], greys)
            else:
                trail.miss()
        self._trails = [each for each in self._trails if not self._is_fluke(each, frame.seconds)]
        return self._end([t for t in self._trails if frame.seconds - t.seen_at > _LOST_SECONDS])

    def finish(self) -> list[Trail]:
        return self._end(self._trails)

    def _is_fluke(self, trail: Trail, now: float) -> bool:
        """Whether it was seen once, not very surely, and was gone a moment later."""
        is_doubtful = trail.last.score < (1 + self._threshold) / 2
        return trail.detections == 1 and is_doubtful and 0 < now - trail.seen_at < _MOMENT_SECONDS

    def _end(self, trails: list[Trail]) -> list[Trail]:
        self._trails = [each for each in self._trails if each not in trails]
        for trail in trails:
            trail.trail_off()
        return trails


def _paired(
    trails: Sequence[Trail], sightings: Sequence[Sighting], now: float, most_cost: float
) -> tuple[dict[Trail, Sighting], list[Sighting]]:
    """And the sightings that are left over."""
    pairs = (
        cheapest_pairs(_costs(trails, sightings, now), most_cost) if trails and sightings else []
    )
    taken = {column for _, column in pairs}
    left_over = [each for column, each in enumerate(sightings) if column not in taken]
    return {trails[row]: sightings[column] for row, column in pairs}, left_over


def _costs(trails: Sequence[Trail], sightings: Sequence[Sighting], now: float) -> Reals:
    """(trails, sightings): how surprising each place, size and colour is, as a log-likelihood."""
    centres, sides, _, colours, _ = map(np.array, zip(*sightings, strict=True))
    costs = np.empty((len(trails), len(sightings)))
    for row, trail in zip(costs, trails, strict=True):
        unseen = now - trail.seen_at
        spread = _JITTER + _DRIFT * unseen + _BLIND_DRIFT * trail.guessed_seconds
        offsets = (centres - trail.centre) / (spread * trail.last.sides.max())
        row[:] = _surprise(offsets, 1.0) + 2 * np.log(spread / _JITTER)
        row += _surprise(np.log(sides / trail.last.sides), _SIZE_SPREAD * (1 + unseen))
        row += _YOUTH / trail.detections
        row += (1 - colours @ trail.colours) / _COLOUR_SPREAD
    return costs


def _surprise(offsets: Reals, spread: float) -> Reals:
    """Of (n, 2) offsets under Student's distribution."""
    squares = np.square(offsets / spread).sum(axis=1)
    surprise: Reals = (_TAIL + 2) / 2 * np.log1p(squares / _TAIL)
    return surprise
