"""Where images are kept. A catalog says what an image is, and a source gives its content."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from PIL import Image

from nearkin.data.boxes import Box
from nearkin.data.columns import TextColumn
from nearkin.data.storage.locations import Location, file_size, join, open_file
from nearkin.data.storage.open_files import Stretch

Content = IO[bytes] | Image.Image
Address = str | Stretch  # where another process finds an image's file


class ImageSource(Protocol):
    """Images by index. Several loader threads use a source at once.

    A source may also offer `address(index)` and `version`: see `address_of` and `version_of`.
    """

    def __len__(self) -> int: ...

    def open(self, index: int) -> Content:
        """The image's file, which the caller closes, or the image if it is decoded already."""

    def size(self, index: int) -> int:
        """The file's length in bytes, or 0 if only reading it would tell."""


def address_of(source: ImageSource, index: int) -> Address | None:
    """None unless the image lies as it is in a local file."""
    return source.address(index) if hasattr(source, "address") else None


def version_of(source: ImageSource) -> object:
    """Something that changes whenever any of its images does, or None if there is no such thing."""
    return getattr(source, "version", None)


class StoredImage(NamedTuple):
    """One image of a source, with the name that messages call it by.

    `open` gives the whole file. Decoding crops it to the box.
    """

    source: ImageSource
    position: int
    name: str
    box: Box | None = None

    def open(self) -> Content:
        return self.source.open(self.position)

    def size(self) -> int:
        return self.source.size(self.position)


class FileSource:
    """Files whose paths start at `root`."""

    def __init__(self, root: Location, paths: TextColumn) -> None:
        self._root = root
        self._paths = paths
        self._folder = str(root.absolute()) if isinstance(root, Path) else None

    def __len__(self) -> int:
        return len(self._paths)

    def open(self, index: int) -> Content:
        return open_file(join(self._root, self._paths[index]))

    def size(self, index: int) -> int:
        return file_size(join(self._root, self._paths[index]))

    def address(self, index: int) -> Address | None:
        name = self._paths[index]
        if self._folder is None or "://" in name:
            return None
        return os.path.join(self._folder, name)  # noqa: PTH118 (a Path takes ten times as long)


class DelegatingSource(ABC):
    """A source whose images each lie in some other source."""

    def open(self, index: int) -> Content:
        source, position = self._locate(index)
        return source.open(position)

    def size(self, index: int) -> int:
        source, position = self._locate(index)
        return source.size(position)

    def address(self, index: int) -> Address | None:
        return address_of(*self._locate(index))

    @abstractmethod
    def _locate(self, index: int) -> tuple[ImageSource, int]:
        """The source that holds the image, and its position there."""


class JoinedSource(DelegatingSource):
    """Several sources, one after another."""

    def __init__(self, sources: Sequence[ImageSource]) -> None:
        self._sources = sources
        self.starts = [0, *accumulate(map(len, sources))]
        versions = list(map(version_of, sources))
        self.version = None if None in versions else versions

    def __len__(self) -> int:
        return self.starts[-1]

    def _locate(self, index: int) -> tuple[ImageSource, int]:
        number = bisect_right(self.starts, index) - 1
        return self._sources[number], index - self.starts[number]
