"""Following the things in a video from frame to frame."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from nearkin.data.images.video import Frame, Video
from nearkin.detection.detections import Detections
from nearkin.detection.detector import Detector
from nearkin.detection.tracking.appearance import COLOURS, Appearance
from nearkin.detection.tracking.joining import joined
from nearkin.detection.tracking.tracker import Tracker
from nearkin.detection.tracking.tracks import Track, TrackMaker
from nearkin.detection.tracking.trails import Trail, sightings_in

__all__ = ["SECONDS_BETWEEN_LOOKS", "Appearance", "follow", "whole_track"]

SECONDS_BETWEEN_LOOKS = 0.11

_WEAKEST_SHARE = 0.5  # of the detector's threshold; such a box can still continue a track
_MOST_FRAMES_BETWEEN_LOOKS = 16  # they wait in memory


def follow(
    video: Video,
    detector: Detector,
    appearance: Appearance = COLOURS,
    seconds_between_looks: float = 0.0,
    threshold: float | None = None,
) -> list[Track]:
    """The tracks, in the order that they begin.

    Args:
        appearance: chooses each track's views, and joins the pieces of a broken track.
        seconds_between_looks: by the detector. In the frames between, boxes follow their pixels.
        threshold: in place of the detector's own.
    """
    threshold = threshold or detector.threshold
    tracker, maker = Tracker(threshold), TrackMaker(appearance)
    tracks: list[Track] = []
    for frame, is_look in _with_looks(video, seconds_between_looks):
        tracker.advance(frame)
        if is_look:
            image = frame.picture("RGB")
            (found,) = detector.detect([image], threshold=_WEAKEST_SHARE * threshold)
            tracks += map(maker.track_of, tracker.observe(image, found))
    tracks += map(maker.track_of, tracker.finish())
    return joined(tracks, appearance.least_similarity)


def whole_track(video: Video, appearance: Appearance) -> Track:
    """For a video that shows one thing, and little else."""
    trail, numbers = None, array("i")
    for frame, is_look in _with_looks(video, SECONDS_BETWEEN_LOOKS):
        numbers.append(frame.number)
        if is_look:
            image = frame.picture("RGB")
            whole = Detections(np.array([[0, 0, *image.size]], np.float32), np.ones(1, np.float32))
            (sighting,) = sightings_in(image, whole, 1.0)
            trail = trail or Trail(frame.seconds, sighting)
            trail.see(frame, image, sighting, {})
    assert trail is not None  # a video without frames is unreadable
    found = whole.take(np.zeros(len(numbers), np.intp))
    return replace(TrackMaker(appearance).track_of(trail), frames=np.array(numbers), found=found)


def _with_looks(video: Video, seconds_between: float) -> Iterator[tuple[Frame, bool]]:
    """Each frame, and whether to look at it. The first and the last are looked at."""
    due, waiting = 0.0, 0
    for frame, following in pairwise(chain(video.frames_with_progress("Following things"), [None])):
        assert frame is not None
        waiting += 1
        is_look = frame.seconds >= due or not following or waiting >= _MOST_FRAMES_BETWEEN_LOOKS
        if is_look:
            due, waiting = frame.seconds + seconds_between, 0
        yield frame, is_look
