"""What the index asks of the database."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from nearkin.clustering.inverted import Floats, Integers


class Version(NamedTuple):
    """One state of a gallery.

    Attributes:
        model: names the vectors. Under one model an id keeps its vector, new ids are higher than
            all before, and a removed id never returns.
        token: drawn for each change, as a restored copy goes on to count the same changes again.
    """

    model: str
    change: int
    token: str


class Source(Protocol):
    """One snapshot of the database."""

    @property
    def dim(self) -> int: ...

    @property
    def version(self) -> Version: ...

    @property
    def next_id(self) -> int: ...

    def descends_from(self, version: Version) -> bool:
        """Whether that is this state, or an earlier one of its history with the same model."""

    def is_latest(self) -> bool:
        """Whether nothing has been committed since the snapshot began."""

    def removed_since(self, change: int) -> Integers: ...

    def vectors_between(self, start: int, stop: int) -> Iterator[tuple[Integers, Floats]]:
        """Rising ids from `start` up to `stop`, with their vectors, some at a time."""

    def vectors_of(self, ids: Integers) -> Floats: ...
