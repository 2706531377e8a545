"""One thing while it is being followed: where it has been, is heading, and looked its best."""

import math
from array import array
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from nearkin.data.boxes import Box
from nearkin.data.images.video import Frame
from nearkin.detection.detections import Detections, areas, shared_areas
from nearkin.detection.tracking.appearance import Vectors, colours_of
from nearkin.detection.tracking.pixels import Reals, match_pixels
from nearkin.detection.tracking.silhouettes import Silhouette, fitted, silhouette_in
from nearkin.detection.tracking.views import Shots

_LEAST_LIKENESS = 0.6  # of pixels that are still followed
_SURE_LIKENESS = 0.85  # of pixels that give a box where no detection confirms it
_STEADY_CHANGE = 0.02  # what a frame counts for whose pixels are as they were
_FILLED_LOOKS = 1  # a longer gap between two detections stays empty
_COASTING_SECONDS = 0.5  # an unseen thing loses its speed in about this time
_VELOCITY_SECONDS = 0.06  # over about which it is averaged
_COLOUR_MEMORY = 0.7
_GLIMPSE = (48, 48)
_CUT_OFF = 0.5  # the worth of a box that touches the frame's edge


class Sighting(NamedTuple):
    """One detection. `quality` ranks those of one thing, by how well they show it."""

    centre: Reals
    sides: Reals
    score: float
    colours: Vectors
    quality: float

    @property
    def box(self) -> Box:
        x, y, width, height = np.hstack([self.centre - self.sides / 2, self.sides]).tolist()
        return x, y, width, height


class Step(NamedTuple):
    """Where a thing is taken to be, in a frame without a detection of it.

    `change` is how much its pixels differ from the frame before, from 0 to 1.
    """

    number: int
    centre: Reals
    is_sure: bool
    change: float


def sightings_in(image: Image.Image, found: Detections, threshold: float) -> list[Sighting]:
    """A box is worth more if it is sure, large, sharp, whole, and clear of the other things."""
    starts, sides = np.split(found.boxes.astype(np.float64), 2, axis=1)
    ends = np.minimum(starts + sides, image.size)
    corners = np.hstack([starts, ends]).tolist()
    glimpses = [image.resize(_GLIMPSE, Image.Resampling.BILINEAR, each) for each in corners]
    shared = shared_areas(found.boxes, found.boxes) * (found.scores >= threshold)
    np.fill_diagonal(shared, 0)
    clear = (1 - shared.sum(1) / areas(found.boxes)).clip(0.1)
    is_cut_off = ((starts < 1) | (ends > np.subtract(image.size, 1))).any(axis=1)
    quality = found.scores * clear**2 * np.where(is_cut_off, _CUT_OFF, 1)
    quality *= np.sqrt(areas(found.boxes) * [_sharpness(each) for each in glimpses])
    scores = found.scores.tolist()
    return list(map(Sighting, starts + sides / 2, sides, scores, colours_of(glimpses), quality))


def _sharpness(glimpse: Image.Image) -> float:
    grey = np.asarray(glimpse.convert("L"), np.float32)
    return float(np.diff(grey, axis=0).std() + np.diff(grey, axis=1).std())


class Trail:
    """Attributes:
    last: its latest detection, which was `seen_at` that second.
    centre: where it is now, going by its pixels while they match, and then by its velocity.
    velocity: in pixels a second. It was `seen_velocity` at the latest detection.
    guessed_seconds: how long it has gone by its velocity alone.
    rows: frame, x, y, width, height and score, for each frame that has a box.
    """

    def __init__(self, seconds: float, first: Sighting) -> None:
        self.last = first
        self.start = self.seen_at = seconds
        self.centre = first.centre
        self.velocity, self.seen_velocity = np.zeros(2), np.zeros(2)
        self.colours = first.colours
        self.guessed_seconds = 0.0
        self.detections = 0
        self.missed_looks = 0
        self.rows = array("f")
        self.shots = Shots()
        self._steps: list[Step] = []
        self._silhouette: Silhouette | None = None  # at the latest detection

    def advance(self, frame: Frame, seconds: float, before: Image.Image, grey: Image.Image) -> None:
        """To a frame that comes so many `seconds` after the one before."""
        shift, likeness = self.velocity * seconds, 0.0
        if not self.guessed_seconds:
            matched, likeness = match_pixels(before, grey, self.centre, self.last.sides, shift)
        if likeness >= _LEAST_LIKENESS:
            shift = matched
            self.velocity += _weight(seconds) * (shift / seconds - self.velocity)
        else:
            self.guessed_seconds += seconds
            self.velocity *= math.exp(-seconds / _COASTING_SECONDS)
        self.centre = self.centre + shift
        change = 1 - max(likeness, _LEAST_LIKENESS)
        self._steps.append(Step(frame.number, self.centre, likeness >= _SURE_LIKENESS, change))

    def reach_back(self, earlier: list[tuple[Frame, Image.Image]], grey: Image.Image) -> None:
        """Into the frames before its first detection, for as long as its pixels are there."""
        centre, shift, steps = self.centre, np.zeros(2), []
        for frame, before in reversed(earlier):
            shift, likeness = match_pixels(grey, before, centre, self.last.sides, shift)
            if likeness < _SURE_LIKENESS:
                break
            centre, grey, self.start = centre + shift, before, frame.seconds
            steps.append((frame.number, centre))
        for number, centre in reversed(steps):
            self._add_row(number, centre, self.last.sides, self.last.score)

    def see(
        self, frame: Frame, image: Image.Image, sighting: Sighting, greys: Mapping[int, Image.Image]
    ) -> None:
        """Take a detection in the frame that it has advanced to. `greys` are the latest frames."""
        grey = greys.get(frame.number)
        silhouette = silhouette_in(grey, sighting.centre, sighting.sides) if grey else None
        if self._steps:
            if self.missed_looks > _FILLED_LOOKS:
                self.trail_off()
            else:
                self._fill(sighting, silhouette, greys)
            if self.guessed_seconds:
                gap = frame.seconds - self.seen_at
                measured = (sighting.centre - self.last.centre) / gap
                self.velocity += _weight(gap) * (measured - self.velocity)
        self._add_row(frame.number, sighting.centre, sighting.sides, sighting.score)
        self.shots.offer(frame, image, sighting.box, sighting.quality)
        blend = _COLOUR_MEMORY * self.colours + (1 - _COLOUR_MEMORY) * sighting.colours
        self.colours = blend / np.linalg.norm(blend)
        self.last, self.centre, self.seen_at = sighting, sighting.centre, frame.seconds
        self.guessed_seconds, self.missed_looks, self._steps = 0.0, 0, []
        self.seen_velocity = self.velocity.copy()
        self._silhouette = silhouette
        self.detections += 1

    def miss(self) -> None:
        """The detector has looked at this frame, and not found it."""
        self._steps[-1] = self._steps[-1]._replace(is_sure=False)
        self.missed_looks += 1

    def trail_off(self) -> None:
        """Give it boxes after its latest detection, for as long as its pixels were there."""
        for step in self._steps:
            if not step.is_sure:
                break
            self._add_row(step.number, step.centre, self.last.sides, self.last.score)

    def _fill(
        self, found: Sighting, silhouette: Silhouette | None, greys: Mapping[int, Image.Image]
    ) -> None:
        """The frames between two detections share the change of the box, as their pixels did."""
        last, error = self.last, found.centre - self.centre
        changes = np.cumsum([_STEADY_CHANGE + step.change for step in self._steps])
        for step, share in zip(self._steps[:-1], changes / changes[-1], strict=False):
            box = step.centre + share * error, _mix(last.sides, found.sides, share)
            if self._silhouette and silhouette and not self.missed_looks:
                seen = silhouette_in(greys[step.number], *box)
                mixed = map(partial(_mix, share=share), self._silhouette, silhouette)
                expected = Silhouette(*mixed)
                box = fitted(seen, expected, _mix(last.centre, found.centre, share), box[1]) or box
            self._add_row(step.number, *box, min(last.score, found.score))

    def _add_row(self, number: int, centre: Reals, sides: Reals, score: float) -> None:
        self.rows.extend((number, *(centre - sides / 2), *sides, score))


def _weight(seconds: float) -> float:
    return 1 - math.exp(-seconds / _VELOCITY_SECONDS)


def _mix(first: Any, second: Any, share: float) -> Any:
    return first + share * (second - first)
