"""Copies of photos and videos, with boxes and names drawn on them."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nearkin.data.boxes import Box, corners_in
from nearkin.data.images.video import Video
from nearkin.detection.tracking.tracks import Track, by_frame
from nearkin.files import replacing

_NAMED, _UNKNOWN = "#0b57d0", "#b35900"
_SMALLEST_TEXT = 11  # pixels
_LINES_PER_IMAGE = 45  # of text, along the longer side
_TICK = Fraction(1, 90_000)  # of a second, as in MPEG's clock


class Tag(NamedTuple):
    """A box of None is the whole image."""

    box: Box | None
    text: str
    is_named: bool


def drawn(image: Image.Image, tags: Iterable[Tag]) -> Image.Image:
    """A copy of an upright image, without its metadata."""
    copy = image.convert("RGB")
    copy.info.clear()
    pen = ImageDraw.Draw(copy)
    size = max(_SMALLEST_TEXT, max(copy.size) // _LINES_PER_IMAGE)
    font, line = _font(size), max(1, size // 6)
    for box, text, is_named in tags:
        colour = _NAMED if is_named else _UNKNOWN
        left, top, right, bottom = corners_in(box or (0, 0, *copy.size), copy.size)
        pen.rectangle((left, top, right - 1, bottom - 1), outline=colour, width=line)
        width, height = font.getlength(text) + 4 * line, size + 2 * line
        x, y = max(0, min(left, copy.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + 2 * line, y + height / 2), text, "white", font, "lm")
    return copy


def write_drawn_video(
    path: Path, video: Video, tracks: Sequence[Track], labels: Sequence[str | None]
) -> None:
    """An MP4 file without sound, whose frames keep their times."""
    import av

    rows = by_frame(tracks)
    row = next(rows, None)
    frames = video.frames_with_progress("Drawing things")
    first = next(frames)
    with replacing(path) as partial, av.open(partial, "w", format="mp4") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "20"})
        assert isinstance(stream, av.VideoStream)
        width, height = first.picture("L").size
        stream.width, stream.height = width + width % 2, height + height % 2  # as H.264 needs
        stream.time_base = stream.codec_context.time_base = _TICK
        tick = -1
        for frame in chain([first], frames):
            tags = []
            while row is not None and row[0] == frame.number:
                _, number, box, _ = row
                label = labels[number - 1]
                tags.append(Tag(box, f"{number}: {label or '?'}", label is not None))
                row = next(rows, None)
            picture = av.VideoFrame.from_ndarray(np.asarray(drawn(frame.picture("RGB"), tags)))
            picture.time_base = _TICK
            picture.pts = tick = max(tick + 1, round(frame.seconds / _TICK))
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
