"""The seam between what a gallery does and where it is kept.

It speaks ids. Enrolled images count up from 0 and strangers down from −2, and no id is used twice.
A method that takes ids takes both kinds, keeps their order, and raises `NotEnrolled` for one that
is not there. Whatever fails its checksum raises `Damaged`.
"""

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
from nearkin.seeds import generator

Result = TypeVar("Result")

Vectors = NDArray[np.float32]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Json = dict[str, Any]

# Each column must have one of its values. Labels are literal, and other cells count as `spelled`.
Filter = tuple[tuple[str, frozenset[str]], ...]
# An upload is the whole file of an image that has no path to find it by. Details are opaque here.
Attachment = Literal["thumbnail", "upload", "details"]
Lookup = Literal["digest", "file_name", "place"]  # properties of an `Entry`
ChangeKind = Literal[
    "create", "convert", "add", "remove", "relabel", "calibrate", "stage", "upgrade", "reindex"
]

ATTACHMENTS: tuple[Attachment, ...] = ("thumbnail", "upload", "details")
LOOKUPS: tuple[Lookup, ...] = ("digest", "file_name", "place")
OWN_COLUMNS = ("label", "path", "camera", "domain", "group", "split")
NO_ID = -1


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
    erasures: how many changes have erased something.
    uncalibrated: how many images were added, removed or relabelled since `set_calibration`.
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


class View(ABC):
    """A gallery at one moment. Threads may share it. Do not write to the arrays it returns."""

    state: State

    @abstractmethod
    def model_file(self) -> Path:
        """A checked copy of the current model on this machine."""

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
    def strangers(self) -> Integers:
        """Their ids, in the order of adding."""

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
        """The user's own columns that some enrolled image has."""

    @abstractmethod
    def find(self, lookup: Lookup, values: Iterable[str]) -> Integers:
        """The enrolled ids whose entry has one of these values, rising."""

    @abstractmethod
    def attachments(self, kind: Attachment, ids: Integers) -> list[bytes | None]: ...

    @abstractmethod
    def has(self, kind: Attachment, ids: Integers) -> Mask:
        """Which of them have one, without reading it."""

    @abstractmethod
    def staged(self, fingerprint: str) -> StoredModel | None:
        """The model of an upgrade that has begun."""

    @abstractmethod
    def staged_ids(self, model: StoredModel) -> Integers:
        """Those that have a vector of such a model, rising."""

    @abstractmethod
    def staged_vectors(self, model: StoredModel, ids: Integers) -> Vectors: ...

    @abstractmethod
    def cached(self, name: str) -> Path | None:
        """A file of `Backend.cache`, if it is whole and was made from this state or an earlier."""


class Change(View):
    """One transaction. As a view, it shows what it has done so far."""

    @abstractmethod
    def add(self, images: NewImages, ids: Integers | None = None) -> Integers:
        """Enrol them under their labels as they are, and return their ids.

        A copy of another gallery gives the `ids`, rising. Those that it skips count as removed.
        """

    @abstractmethod
    def add_strangers(self, images: NewImages) -> Integers: ...

    @abstractmethod
    def skip_to(self, next_id: int) -> None:
        """Count the unused ids below it as removed."""

    @abstractmethod
    def erase(self, ids: Integers) -> None:
        """No byte of them stays: not with earlier models, in the history or in a cache."""

    @abstractmethod
    def relabel(self, old: str, new: str) -> None:
        """Give another label to all images that have one, strangers included."""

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

        Unless the present vectors are kept, each image and stranger must have a staged one. The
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
        """

    @abstractmethod
    def cache(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        """Keep a file that `write` makes from that state. Erasing anything drops all such files.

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
