"""Frames of videos as an image source."""

import errno
import io
import os
from collections.abc import Generator, Mapping
from typing import NamedTuple

from PIL import Image

from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.images.video import Frame, Video
from nearkin.data.storage.spool import Spool
from nearkin.forks import ThreadLock

_QUALITY = 97


class FrameOf(NamedTuple):
    video: str
    number: int


class _Pass(NamedTuple):
    video: str
    frames: Generator[Frame, None, None]
    reached: int


class FrameSource:
    """A video can only be decoded in order, and training asks in any order.

    So the listed frames that decoding passes are kept as JPEG files, in a spool.
    """

    def __init__(self, files: Mapping[str, StoredImage], frames: list[FrameOf]) -> None:
        self._files = files
        self._videos = {name: Video(file) for name, file in files.items()}
        self._frames = frames
        self._listed = set(frames)
        self._spool = Spool()
        self._passes: dict[int, _Pass] = {}  # by process, as a fork shares the file's offset
        self._ends: dict[str, tuple[int, str]] = {}  # the last frame, and why there are no more
        self._decoding = ThreadLock()

    def __len__(self) -> int:
        return len(self._frames)

    def open(self, index: int) -> Content:
        wanted = self._frames[index]
        if (file := self._spool.get(wanted)) is None:
            with self._decoding:
                file = self._spool.get(wanted) or self._decode_up_to(wanted)
        return io.BytesIO(file)

    def size(self, index: int) -> int:
        return self._files[self._frames[index].video].size()

    def _decode_up_to(self, wanted: FrameOf) -> bytes:
        last, reason = self._ends.get(wanted.video, (wanted.number, ""))
        if wanted.number > last:
            raise FileNotFoundError(errno.ENOENT, reason)
        video, frames, reached = self._pass_before(wanted)
        try:
            for frame in frames:
                reached, passed = frame.number, FrameOf(video, frame.number)
                if passed in self._listed and passed not in self._spool:
                    self._keep(passed, as_jpeg(frame.picture("RGB")))
                if reached >= wanted.number:
                    break
            else:
                self._ends[video] = reached, f"the video ends at frame {reached:,}"
        except Unreadable as error:
            self._ends[video] = 0, error.reason
        self._passes[os.getpid()] = _Pass(video, frames, reached)
        if (file := self._spool.get(wanted)) is None:
            reason = self._ends[video][1] if reached < wanted.number else "that frame is broken"
            raise FileNotFoundError(errno.ENOENT, reason)
        return file

    def _pass_before(self, wanted: FrameOf) -> _Pass:
        latest = self._passes.pop(os.getpid(), None)
        if latest and latest.video == wanted.video and latest.reached < wanted.number:
            return latest
        return _Pass(wanted.video, self._videos[wanted.video].frames(), 0)

    def _keep(self, frame: FrameOf, file: bytes) -> None:
        if not self._spool.put(frame, file):  # the latest frames are the likeliest to be asked for
            self._spool = Spool()
            if not self._spool.put(frame, file):
                raise OSError(errno.ENOSPC, "there is no room for frames in the temporary folder")


def as_jpeg(image: Image.Image) -> bytes:
    """Nearly without loss."""
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling=0)
    return file.getvalue()
