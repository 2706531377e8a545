"""The frames of a video or an animated image, one at a time, as a player shows them."""

import io
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from PIL import Image, ImageSequence

from nearkin.data.images.decoding import (
    Unreadable,
    is_animation,
    open_animation,
    starts_like_an_image,
    unreadable,
)
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.viewing import as_viewed
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, needs_extra
from nearkin.progress import log, progress
from nearkin.wording import counted

if TYPE_CHECKING:
    import av

Mode = Literal["RGB", "L"]

# FFmpeg's other formats include playlists, which would have it open further files and URLs.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,dv,dhav,h264,hevc,m4v,mpegvideo,mjpeg"
_USUAL_RATE = 25
_GIF_SECONDS = 0.1  # what browsers give a frame that has no duration
_MISSED_SECONDS = 0.3  # a whole file may end so much earlier than its header says
# By the signs of the display matrix's upper left corner.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Frame:
    """Attributes:
    number: from 1. A frame that could not be decoded keeps its number.
    seconds: since the first frame. They always rise.
    picture: makes the upright image. That costs as much as decoding, so it waits until asked.
    """

    number: int
    seconds: float
    picture: Callable[[Mode], Image.Image]


class Video:
    """Each pass of `frames` reads the file again.

    Attributes:
        length: how many frames its header promises, or 0. It is known from the first frame on.
        count, damage: how many frames the last pass gave, and what it found wrong.
    """

    def __init__(self, stored: StoredImage) -> None:
        self.name = stored.name
        self.length = self.count = 0
        self.damage = ""
        self._stored = stored._replace(box=None)

    def frames(self) -> Generator[Frame, None, None]:
        """All that can be read, with a warning if some cannot. `Unreadable` if none can."""
        known, self.damage, self.count = self.damage, "", 0
        for frame in self._decoded():
            self.count += 1
            yield frame
        if not self.count:
            raise unreadable(self.name, self.damage or "it has no frames", "video")
        if self.damage and not known:
            log.warning(
                f"{self.name} is damaged: {self.damage}. The {counted(self.count, 'frame')} that "
                "could be read will be used."
            )

    def frames_with_progress(self, title: str) -> Iterator[Frame]:
        frames = self.frames()
        first = next(frames)
        with progress(f"{title} in {self.name}", self.length) as advance:
            for frame in chain([first], frames):
                yield frame
                advance()

    def _decoded(self) -> Iterator[Frame]:
        try:
            content = self._stored.open()
            if isinstance(content, Image.Image):
                raise OSError("it is not a file")
            with content as file:
                start = file.read(64)
                file.seek(0)
                yield from self._of_image() if starts_like_an_image(start) else self._of_file(file)
        except OSError as error:
            if is_passing(error):
                raise
            self.damage = error.strerror or str(error)

    def _of_image(self) -> Iterator[Frame]:
        seconds, size = 0.0, None
        try:
            with open_animation(self._stored) as animation:
                for number, image in enumerate(ImageSequence.Iterator(animation), start=1):
                    viewed = as_viewed(image)
                    size = size or viewed.size  # the pages of a TIFF file may differ
                    yield Frame(number, seconds, viewed.resize(size).convert)
                    seconds += image.info.get("duration", 0) / 1000 or _GIF_SECONDS
        except Unreadable as error:
            self.damage = error.reason

    def _of_file(self, file: IO[bytes]) -> Iterator[Frame]:
        require_av(f"Reading the video {self.name}")
        import av

        if not file.seek(0, io.SEEK_END):
            raise OSError("the file is empty")
        file.seek(0)
        try:
            options = {"format_whitelist": _CONTAINERS}
            with av.open(file, "r", container_options=options, metadata_errors="replace") as opened:
                yield from self._of_container(opened)
        except av.FFmpegError:
            self.damage = "it is not a video in a known format, or was cut off before its index"

    def _of_container(self, container: "av.container.InputContainer") -> Iterator[Frame]:
        stream = cast("av.VideoStream | None", container.streams.best("video"))
        if stream is None or stream.codec_context is None:
            raise OSError("it has no pictures that can be decoded")
        rate = float(stream.guessed_rate or _USUAL_RATE)
        self.length = stream.frames or round((container.duration or 0) / 1e6 * rate)
        painter, seconds, last_time = None, -1 / rate, None
        for number, frame in enumerate(self._pictures(container, stream), start=1):
            if frame is None:
                continue
            # Clocks are missing in raw streams, and jump back where recordings were joined.
            step = 0 if frame.time is None or last_time is None else frame.time - last_time
            seconds, last_time = seconds + (step if step > 0 else 1 / rate), frame.time
            painter = painter or _Painter(frame)
            yield Frame(number, seconds, partial(painter.picture, frame))

    def _pictures(
        self, container: "av.container.InputContainer", stream: "av.VideoStream"
    ) -> Iterator["av.VideoFrame | None"]:
        """None stands for one that is lost."""
        import av

        decode = stream.codec_context.decode
        end = 0.0  # of any stream, as the sound may outlast the pictures
        for packet in self._packets(container):
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            try:
                frames: Sequence[av.VideoFrame | None] = decode(packet)
            except av.FFmpegError:
                frames = [None]
            if packet.is_corrupt or any(each is None or each.is_corrupt for each in frames):
                self.damage = "some frames are broken"
            yield from frames
        with suppress(av.FFmpegError):
            for frame in decode(None):
                frame.time_base = stream.time_base
                yield frame
        promised = (container.duration or 0) / 1e6
        if end and end < promised - _MISSED_SECONDS - 1 / (stream.average_rate or _USUAL_RATE):
            self.damage = f"it stops after {end:.1f} of its {promised:.1f} seconds"

    def _packets(self, container: "av.container.InputContainer") -> Iterator["av.Packet[Any]"]:
        import av

        try:
            yield from (packet for packet in container.demux() if packet.size)
        except av.FFmpegError:
            self.damage = "its end cannot be read"


class _Painter:
    """Gives every frame the size and the turn of the first."""

    def __init__(self, first: "av.VideoFrame") -> None:
        from av.video.reformatter import VideoReformatter

        self._size = first.width, first.height
        self._reformatters = {"RGB": VideoReformatter(), "L": VideoReformatter()}
        self._turn = None
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
            largest = max(abs(a), abs(b), 1)
            a, b, c, d = (round(entry / largest) for entry in (a, b, c, d))
            self._turn = _TURNS.get((a, b, c, d))

    def picture(self, frame: "av.VideoFrame", mode: Mode) -> Image.Image:
        layout = "rgb24" if mode == "RGB" else "gray"
        converted = self._reformatters[mode].reformat(frame, *self._size, layout, threads=1)
        image = Image.fromarray(converted.to_ndarray())
        return image if self._turn is None else image.transpose(self._turn)


def require_av(feature: str) -> None:
    if not find_spec("av"):
        raise InputError(needs_extra(feature, "video"))


def is_animated(stored: StoredImage) -> bool:
    """Whether an image's file has several frames."""
    with suppress(Unreadable), open_animation(stored) as image:
        return is_animation(image)
    return False
