"""What every format's reader gives: frames, and the things that are marked in them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from nearkin.data.boxes import Box
from nearkin.data.readers.remarks import NotUnderstood
from nearkin.errors import InputError
from nearkin.progress import progress

Fields = dict[str, Any]
Item = TypeVar("Item")

# The fields that all formats call alike.
CATEGORY = "category"
TRACK = "track_id"

_ITEMS_PER_STEP = 256


@dataclass(eq=False, slots=True)
class Frame:
    """One image that an export lists.

    Attributes:
        size: the width and height that the export states, as it wrote them.
        video: what the track numbers in this frame belong to.
        fields: what holds for everything in the frame, such as its date.
        is_empty: whether the export says that there is nothing in it.
    """

    path: str
    size: tuple[Any, Any] = (None, None)
    part: str = ""
    video: str = ""
    fields: Fields = field(default_factory=dict)
    is_empty: bool = True


class Mark(NamedTuple):
    """One thing in a frame. Without a box it is the whole frame."""

    frame: Frame
    box: Box | None
    fields: Fields


@dataclass(eq=False)
class Export:
    """The annotations of one file, or of a set of files that each describe one image.

    Attributes:
        files: those that were read, from the tree's root. Messages name the first.
        folders: where the frames' paths may start, the likeliest first.
        part: that of the frames which have none of their own.
        is_predicted: whether a detector drew the boxes, and so knew no identities.
        left_out: how many annotations are not used, by the reason.
    """

    format: str
    files: list[str]
    folders: Sequence[str] = ("",)
    part: str = ""
    is_predicted: bool = False
    frames: list[Frame] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, frame: Frame) -> Frame:
        self.frames.append(frame)
        return frame

    def mark(self, frame: Frame, box: Box | None, fields: Fields) -> None:
        if box is not None and not (box[2] and box[3]):
            self.leave_out(frame, "without an area")
        else:
            frame.is_empty = False
            self.marks.append(Mark(frame, box, fields))

    def leave_out(self, frame: Frame, reason: str) -> None:
        """Something is there all the same, so the frame is no example of the background."""
        frame.is_empty = False
        self.left_out[reason] += 1


@dataclass
class Place:
    """Where in its file a reader is, such as "line" 7."""

    unit: str = ""
    number: object = ""


def with_progress(title: str, items: Sequence[Item]) -> Iterator[Item]:
    with progress(title, len(items)) as advance:
        for start in range(0, len(items), _ITEMS_PER_STEP):
            yield from (step := items[start : start + _ITEMS_PER_STEP])
            advance(len(step))


@contextmanager
def understanding(file: object, format: str) -> Iterator[Place]:
    """Within the block, a missing or mistyped value stops the run and names its place."""
    place = Place()
    try:
        yield place
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        where = f"{file}, {place.unit} {place.number}" if place.unit else file
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise NotUnderstood(
            f"{where} cannot be read as {format}: {reason[:200]}. Correct it, or export it again."
        ) from error
