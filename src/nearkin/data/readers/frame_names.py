"""A video's frame is named as an archive's member is: clip.mp4/17."""

import re

from nearkin.data.images.video_frames import FrameOf
from nearkin.data.readers.suffixes import ANIMATION_SUFFIXES, VIDEO_SUFFIXES, has_suffix

_SUFFIXES = "|".join(map(re.escape, (*VIDEO_SUFFIXES, *ANIMATION_SUFFIXES)))
_FRAME = re.compile(rf"(.*(?:{_SUFFIXES}))/([0-9]{{1,9}})", re.IGNORECASE)


def frame_name(video: str, number: int) -> str:
    return f"{video}/{number}"


def frame_in(name: str) -> FrameOf | None:
    """None for the name of any other image."""
    match = _FRAME.fullmatch(name) if name[-1:].isdigit() else None
    return FrameOf(match[1], int(match[2])) if match else None


def is_video(name: str) -> bool:
    return has_suffix(name, VIDEO_SUFFIXES)


def takes_frame_column(name: str) -> bool:
    """Beside any other file, a table's `frame` only says where a still was taken from."""
    return has_suffix(name, (*VIDEO_SUFFIXES, ".gif"))
