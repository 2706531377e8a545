"""The columns `frame` and `track`, of a table whose paths are videos."""

import re
from typing import NamedTuple

from nearkin.data.readers.frame_names import frame_in, frame_name, takes_frame_column
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.data.readers.tables.column_names import FRAME_NAMES, TRACK_NAMES
from nearkin.data.readers.tables.headers import Header

_NUMBER = re.compile(r"([0-9]{1,9})(\.0*)?")


class FrameColumns(NamedTuple):
    header: Header
    frame: int
    track: int | None

    def resolved(self, line: int, row: list[str]) -> list[str]:
        """The row with its frame's name for a path, and a track that no other video shares."""
        at = self.header.places["path"]
        path, frame = row[at].strip(), row[self.frame].strip()
        row = list(row)
        if frame and takes_frame_column(path):
            row[at] = frame_name(path, self._number(line, frame))
        shown = frame_in(row[at].strip())
        if shown and self.track is not None:
            track = row[self.track].strip()
            if number := _NUMBER.fullmatch(track):
                row[self.track] = f"{shown.video} #{number[1]}"
            elif track in ("-1", "-1.0"):  # MOT's word for none
                row[self.track] = ""
        return row

    def _number(self, line: int, cell: str) -> int:
        number = _NUMBER.fullmatch(cell)
        if number is None or not int(number[1]):
            raise NotUnderstood(
                f"{self.header.table}, line {line} has the frame {cell[:40]}. Frames are whole "
                "numbers that count from 1."
            )
        return int(number[1])


def adopt_frame_columns(header: Header, rows: list[list[str]]) -> FrameColumns | None:
    """Unless a table's first rows show stills. A track becomes the group, if it is nothing else."""
    frame, track = header.place_among(FRAME_NAMES), header.place_among(TRACK_NAMES)
    if frame is None or frame == header.places["path"]:
        return None
    filled = (row for row in rows if row[frame].strip() or (track is not None and row[track]))
    paths = [row[header.places["path"]].strip() for row in filled]
    if paths and not any(takes_frame_column(path) or frame_in(path) for path in paths):
        return None
    header.places["frame"] = frame
    is_free = track not in header.places.values()
    if track is not None and is_free and "group" not in {*header.places, *header.named}:
        header.places["group"] = track
    return FrameColumns(header, frame, track)
