"""The seam between what a gallery does and where it is kept.

It speaks ids. Enrolled images count up from 0, and no id is ever given to another image. Images
that do not answer lie in piles. One in the bin keeps the id that it was enrolled with. Strangers
and photos to review count down together from −2.

A method that takes ids takes all kinds, keeps their order, and raises `NotEnrolled` for one that is
not there. Whatever fails its checksum raises `Damaged`.
"""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Record
from nearkin.errors import InputError
from nearkin.galleries.labels import spelled
from nearkin.seeds import generator

Result = TypeVar("Result")

Vectors = NDArray[np.float32]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Json = dict[str, Any]

# Each column must have one of its values. Labels are literal, and other cells count as `spelled`.
# If an identity's record has `field_texts` under that name, those stand for its images' cells, and
# one of them is enough. `OWN_COLUMNS` are never taken from a record. "" matches no value.
Filter = tuple[tuple[str, frozenset[str]], ...]
# An upload is the whole file of an image that has no path to find it by. A note is what a
# review knows of an image. Notes and details are opaque here.
Attachment = Literal["thumbnail", "upload", "details", "note"]
Pile = Literal["strangers", "review", "bin"]
Lookup = Literal["digest", "file_name", "place"]  # properties of an `Entry`
ChangeKind = Literal[
    "create",
    "convert",
    "add",
    "remove",
    "relabel",
    "move",
    "describe",
    "bin",
    "restore",
    "calibrate",
    "stage",
    "upgrade",
    "undo",
    "reindex",
    "queue",
]

ATTACHMENTS: tuple[Attachment, ...] = ("thumbnail", "upload", "details", "note")
PILES: tuple[Pile, ...] = ("strangers", "review", "bin")
LOOKUPS: tuple[Lookup, ...] = ("digest", "file_name", "place")
OWN_COLUMNS = ("label", "path", "camera", "domain", "group", "split")
NO_ID = -1
MOVED = "moved"  # among the facts of a change that gives images another label, whatever its kind


class NotEnrolled(InputError):
    """The gallery has no such label, path or id."""


class Unavailable(InputError):
    """The place where a gallery is kept cannot be used, whatever is asked of it."""


class Damaged(Unavailable):
    """Part of a gallery cannot be read, or is not what was written."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem
        self.advice = advice


@dataclass(frozen=True)
class Damage:
    """One finding of a check. It `is_harmless` if only a cache is hit, so that nothing is lost."""

    file: str
    problem: str
    advice: str
    is_harmless: bool = False


@dataclass(frozen=True)
class Loss:
    """A damaged part of an image, or the whole "image". Without an id, a part of the gallery."""

    part: str
    id: int | None = None
    path: str = ""
    label: str = ""


class Entry(NamedTuple):
    """What is known of one image.

    Attributes:
        root: where its path starts. Empty if no file holds it.
        digest: of its file and its box. Empty if it came as a vector.
    """

    record: Record
    root: str = ""
    digest: str = ""

    @property
    def file_name(self) -> str:
        return os.path.basename(self.record.path)  # noqa: PTH119 (a Path takes ten times as long)

    @property
    def place(self) -> str:
        """Equal for the same box of the same file, whatever that held at the time."""
        if not self.root:
            return ""
        file = os.path.normpath(os.path.join(self.root, self.record.path))  # noqa: PTH118
        return f"{file}\n{self.record.box}"

    @property
    def other_cells(self) -> dict[str, str]:
        """Those of the user's own columns."""
        return json.loads(self.record.columns) if self.record.columns else {}


@dataclass(frozen=True)
class NewImages:
    """Each attachment that is given has a value or None for every entry."""

    entries: Sequence[Entry]
    vectors: Vectors
    attachments: Mapping[Attachment, Sequence[bytes | None]] = field(default_factory=dict)


class Identity(NamedTuple):
    label: str
    images: int


class Neighbours(NamedTuple):
    """Both are (queries, k), the best first. If there are too few images, −inf and −1 follow."""

    cosines: Vectors
    ids: Integers


class Event(NamedTuple):
    """A line of the history. `time` is in seconds since 1970. See `Change` for the last two."""

    change: int
    time: float
    kind: ChangeKind
    by: str
    facts: Json


class Memo(NamedTuple):
    """What the history keeps about some images, such as the label that they had.

    Erasing an image takes it out of `ids`, and the memo goes with the last. One that never had any
    ids stays.
    """

    ids: Integers
    content: Json


@dataclass(frozen=True)
class StoredModel:
    """Attributes:
    name: of its file, and of no other model's.
    fingerprint: equal for two copies of one model, so that an upgrade finds its earlier work.
    """

    name: str
    space_id: str
    dim: int
    fingerprint: str = ""


@dataclass(frozen=True)
class State:
    """Attributes:
    change, token: the number of the last change, and a random text that it alone has. A gallery
        that was restored from a backup repeats numbers, but no token.
    images, labels: of those that are enrolled.
    strangers, review, bin: how many lie in each pile.
    erasures: how many changes have erased, binned or restored anything but photos to review.
    uncalibrated: how many enrolled images came, went or were relabelled since `set_calibration`.
    detector: the `detector_name` of the one that it keeps, if any.
    """

    model: StoredModel
    change: int
    token: str
    images: int = 0
    labels: int = 0
    strangers: int = 0
    next_id: int = 0
    erasures: int = 0
    uncalibrated: int = 0
    review: int = 0
    bin: int = 0
    detector: str = ""


def detector_name(file: Path) -> str:
    with file.open("rb") as content:
        return f"detector-{hashlib.file_digest(content, 'sha256').hexdigest()[:16]}{file.suffix}"


def field_texts(value: object) -> set[str]:
    """What a filter sees of a field of a record. Empty if it has no value."""
    values = value if isinstance(value, list) else [value]
    texts = (v if isinstance(v, str) else json.dumps(v) for v in values if v is not None)
    return set(map(spelled, texts)) - {""}


class View(ABC):
    """A gallery at one moment. Threads may share it. Do not write to the arrays it returns."""

    state: State

    @abstractmethod
    def model_file(self, model: StoredModel | None = None) -> Path:
        """A checked copy on this machine: of the current model, or of another that it holds."""

    @abstractmethod
    def detector_file(self) -> Path | None:
        """Likewise."""

    @abstractmethod
    def calibration(self) -> Json | None:
        """The current model's, as it was given to `set_calibration`."""

    @abstractmethod
    def ids(self, where: Filter = ()) -> Integers:
        """Of the enrolled images that pass, rising."""

    def sample(self, count: int, seed: str) -> Integers:
        """Up to `count` enrolled ids, in a random order."""
        return generator(seed).permutation(self.ids())[:count]

    @abstractmethod
    def pile(self, pile: Pile) -> Integers:
        """Its ids, the nearest to zero first."""

    def strangers(self) -> Integers:
        return self.pile("strangers")

    def aside(self) -> Integers:
        """The ids in all piles."""
        return np.concatenate([self.pile(pile) for pile in PILES])

    @abstractmethod
    def are_enrolled(self, ids: Integers) -> Mask:
        """Takes any numbers."""

    @abstractmethod
    def nearest(self, queries: Vectors, k: int, where: Filter = ()) -> Neighbours:
        """The enrolled images nearest to each unit row, with exact cosines.

        Ask for many at once: within a change, each call may have to read all new vectors.
        """

    @abstractmethod
    def vectors(self, ids: Integers) -> Vectors: ...

    @abstractmethod
    def identities(self, ids: Integers) -> Integers:
        """`identity_of` each one's label."""

    @abstractmethod
    def groups(self, ids: Integers) -> Integers:
        """`group_of` each one's group."""

    @abstractmethod
    def entries(self, ids: Integers) -> list[Entry]: ...

    @abstractmethod
    def members(self, identities: Integers) -> Integers:
        """The ids of all enrolled images of these identities, rising."""

    @abstractmethod
    def labels(self, identities: Integers | None = None) -> Mapping[int, Identity]:
        """Those of these identities that are enrolled, or all."""

    @abstractmethod
    def odd_labels(self) -> list[str]:
        """The enrolled labels that `spelled` would change. Version 1 took them from folders."""

    @abstractmethod
    def columns(self) -> set[str]:
        """The user's own columns that some enrolled image has, and the fields of records."""

    @abstractmethod
    def records(self, identities: Integers) -> list[Json | None]:
        """Takes any numbers."""

    @abstractmethod
    def find(self, lookup: Lookup, values: Iterable[str]) -> Integers:
        """The enrolled ids whose entry has one of these values, rising."""

    @abstractmethod
    def attachments(self, kind: Attachment, ids: Integers) -> list[bytes | None]: ...

    @abstractmethod
    def has(self, kind: Attachment, ids: Integers) -> Mask:
        """Which of them have one, without reading it."""

    @abstractmethod
    def staged_models(self) -> list[StoredModel]:
        """Those of upgrades that have begun, the latest last."""

    def staged(self, fingerprint: str) -> StoredModel | None:
        return next((m for m in self.staged_models() if m.fingerprint == fingerprint), None)

    @abstractmethod
    def previous(self) -> StoredModel | None:
        """The model before the last switch. It serves wherever a staged one does."""

    @abstractmethod
    def staged_ids(self, model: StoredModel) -> Integers:
        """Those that have a vector of such a model, rising."""

    @abstractmethod
    def staged_vectors(self, model: StoredModel, ids: Integers) -> Vectors: ...

    @abstractmethod
    def history(self, count: int, before: int | None = None) -> list[Event]:
        """The last `count` changes, or the last with a number below `before`. The newest first."""

    @abstractmethod
    def memos(self, change: int) -> list[Memo]:
        """Those that remain of a change, in the order of writing. Their ids rise.

        Within a `Change`, its own are under the number that it will get: `state.change` + 1.
        """

    @abstractmethod
    def cached(self, name: str) -> Path | None:
        """A file of `Backend.cache`, if it is whole and was made from this state or an earlier."""


class Change(View):
    """One transaction. As a view, it shows what it has done so far.

    Attributes:
        by, facts: go into its line of history as they are when it ends. They begin empty. Erasing
            does not reach them, so whatever tells of images belongs in a `Memo`.
    """

    by: str
    facts: Json

    @abstractmethod
    def add(self, images: NewImages, ids: Integers | None = None) -> Integers:
        """Enrol them under their labels as they are, and return their ids.

        A copy of another gallery gives the `ids`, rising. Those that it skips count as removed.
        """

    @abstractmethod
    def set_aside(
        self, pile: Literal["strangers", "review"], images: NewImages, ids: Integers | None = None
    ) -> Integers:
        """Returns their negative ids. A copy of another gallery gives the `ids`."""

    def add_strangers(self, images: NewImages) -> Integers:
        return self.set_aside("strangers", images)

    @abstractmethod
    def set_binned(self, ids: Integers, is_binned: bool) -> None:
        """Put enrolled images in the bin, or enrol them again. They lose nothing meanwhile."""

    @abstractmethod
    def skip_to(self, next_id: int) -> None:
        """Count the unused ids below it as removed."""

    @abstractmethod
    def erase(self, ids: Integers) -> None:
        """No byte of them stays: not with earlier models, in the history or in a cache."""

    @abstractmethod
    def relabel(self, ids: Integers, label: str) -> None:
        """Records do not follow."""

    @abstractmethod
    def set_records(self, records: Mapping[int, Json | None]) -> None:
        """By identity. Each replaces what was there, and None drops it.

        A record lasts while some image has its label, enrolled or in a pile. Other identities are
        passed over.
        """

    @abstractmethod
    def remember(self, memos: Sequence[Memo]) -> None: ...

    @abstractmethod
    def set_detector(self, file: Path | None) -> None:
        """In the place of any other. None drops it."""

    @abstractmethod
    def relocate(self, ids: Integers, root: str) -> None:
        """Their paths now start elsewhere."""

    @abstractmethod
    def attach(self, kind: Attachment, ids: Integers, contents: Sequence[bytes | None]) -> None:
        """Each replaces what was there. None drops it."""

    @abstractmethod
    def set_calibration(self, calibration: Json, uncalibrated: int = 0) -> None: ...

    @abstractmethod
    def stage(self, model: StoredModel, file: Path) -> None:
        """Store another model, which does not answer yet."""

    @abstractmethod
    def stage_vectors(self, model: StoredModel, ids: Integers, vectors: Vectors) -> None:
        """Ids that have such a vector already, or that have been erased, are passed over."""

    @abstractmethod
    def switch_to(self, model: StoredModel, keep_vectors: bool = False) -> None:
        """Answer with a staged model, which begins with the present one's calibration.

        Unless the present vectors are kept, each image, also in a pile, needs a staged one. The
        present model stays, with its vectors and calibration, until the next switch. Others go.
        """


class Backend(ABC):
    """Where a gallery is kept. Threads may share it, and so may forked processes."""

    @abstractmethod
    def read(self, use: Callable[[View], Result]) -> Result:
        """Give `use` the latest state. It may be run again, and must not begin a change.

        A change waits a few seconds for readers, so do slow work outside.
        """

    @abstractmethod
    def change(self, kind: ChangeKind) -> AbstractContextManager[Change]:
        """Writers take turns. If the block succeeds, all that it did is durable when it ends.

        One that does nothing leaves no trace. Within the block, read through the change alone.

        One of the kind "queue" touches only notes and the photos to review. It gets no line of
        history, and leaves `change` and `token` as they are, so that all that is cached holds.
        """

    @abstractmethod
    def cache(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        """Keep a file that `write` makes from that state. They all go when `erasures` rises.

        Nothing happens if the gallery is read-only or busy, or has erased something since.
        """

    @abstractmethod
    def reindex(self) -> None:
        """Build the index again."""

    @abstractmethod
    def check(self) -> list[Damage]:
        """Read everything, and change nothing."""

    @abstractmethod
    def copy_to(self, folder: Path) -> None:
        """Make a gallery in a new or empty folder that is this one at one moment, and check it."""

    @abstractmethod
    def salvage_to(self, folder: Path) -> list[Loss]:
        """The same with all that is intact of a damaged one. Returns what had to stay behind."""

    @abstractmethod
    def close(self) -> None:
        """Let go of open files. The next use opens them again."""
