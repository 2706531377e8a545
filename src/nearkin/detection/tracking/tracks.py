"""A finished track, and the MOT format."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nearkin.data.boxes import Box
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.images.video_frames import as_jpeg
from nearkin.data.storage.spool import Spool
from nearkin.detection.detections import Detections
from nearkin.detection.tracking.appearance import Appearance
from nearkin.detection.tracking.pixels import Reals
from nearkin.detection.tracking.trails import Trail
from nearkin.detection.tracking.views import View, best_and_varied
from nearkin.errors import NearkinError
from nearkin.files import replacing


@dataclass(frozen=True, eq=False)
class Track:
    """Attributes:
    frames: the numbers of those that have a box, rising.
    found: a box and a score for each of them.
    start, end: in seconds.
    velocity: in pixels a second, at its end.
    views: the best first.
    """

    frames: NDArray[np.int32]
    found: Detections
    start: float
    end: float
    velocity: Reals
    views: Sequence[View]

    def meets(self, other: "Track") -> bool:
        """Whether some frame has a box of both."""
        if self.frames[0] > other.frames[-1] or other.frames[0] > self.frames[-1]:
            return False
        places = np.searchsorted(self.frames, other.frames).clip(max=len(self.frames) - 1)
        return bool((self.frames[places] == other.frames).any())


class TrackMaker:
    """It is also the source of the views' crops, which wait on the disk."""

    def __init__(self, appearance: Appearance) -> None:
        self._describe = appearance.describe
        self._crops = Spool()
        self._count = 0

    def track_of(self, trail: Trail) -> Track:
        rows = np.frombuffer(trail.rows, np.float32).reshape(-1, 6)
        shots = list(trail.shots.best.values())
        vectors = self._describe([shot.crop for shot in shots])
        views = [
            View(frame, box, quality, self._kept(crop), vector.copy())
            for (frame, box, quality, crop), vector in zip(shots, vectors, strict=True)
        ]
        found = Detections(rows[:, 1:5], rows[:, 5])
        frames = rows[:, 0].astype(np.int32)
        velocity = trail.seen_velocity
        return Track(frames, found, trail.start, trail.seen_at, velocity, best_and_varied(views))

    def __len__(self) -> int:
        return self._count

    def open(self, index: int) -> Content:
        return io.BytesIO(self._crops.get(index) or b"")

    def size(self, index: int) -> int:
        return 0

    def _kept(self, crop: Image.Image) -> StoredImage:
        if not self._crops.put(self._count, as_jpeg(crop)):
            raise NearkinError("The temporary folder has no room for crops. Set TMPDIR to another.")
        self._count += 1
        return StoredImage(self, self._count - 1, "a track's crop")


def by_frame(tracks: Sequence[Track]) -> Iterator[tuple[int, int, Box, float]]:
    """The frame, the track's number from 1, the box and the score of every box."""
    if not tracks:
        return
    frames = np.concatenate([track.frames for track in tracks])
    starts = np.cumsum([0, *(len(track.frames) for track in tracks)])
    for row in np.argsort(frames, kind="stable"):
        number = int(np.searchsorted(starts, row, "right"))
        found, at = tracks[number - 1].found, row - starts[number - 1]
        yield int(frames[row]), number, found.box(at), round(float(found.scores[at]), 4)


def write_mot(path: Path, tracks: Sequence[Track]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        for frame, number, box, score in by_frame(tracks):
            print(frame, number, *box, score, -1, -1, -1, sep=",", file=file)
