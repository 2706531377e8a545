"""Images by name, where a name may lead into an archive, a Parquet file or a video."""

import errno
import re
from collections.abc import Callable
from typing import Any

from nearkin.data.columns import TextColumn
from nearkin.data.images.sources import DelegatingSource, FileSource, ImageSource, StoredImage
from nearkin.data.images.video_frames import FrameOf, FrameSource
from nearkin.data.readers.archive_members import ArchiveSource
from nearkin.data.readers.frame_names import frame_in
from nearkin.data.readers.parquet_images import ParquetSource
from nearkin.data.readers.suffixes import PARQUET_SUFFIXES, has_suffix
from nearkin.data.readers.tables.parquet import open_parquet
from nearkin.data.storage.locations import Location, is_file, join
from nearkin.forks import ThreadLock

_PACKED = re.compile(r"(.*\.(?:tar|zip|parquet|pq))/(.+)", re.IGNORECASE)


def names_a_file(root: Location, name: str) -> bool:
    """Whether the file is there, or the archive or video that would hold it."""
    if (frame := frame_in(name)) and is_file(join(root, frame.video)):
        return True
    packed = _PACKED.fullmatch(name)
    return is_file(join(root, name)) or bool(packed and is_file(join(root, packed[1])))


class NamedFiles(DelegatingSource):
    """Files whose paths start at `root`. An archive is indexed when it is first needed."""

    def __init__(self, root: Location, names: TextColumn) -> None:
        self._root = root
        self._names = names
        self._plain = FileSource(root, names)
        self._archives: ArchiveSource | None = None
        self._parquet: ParquetSource | None = None
        self._finders: dict[tuple[str, str], Callable[[str], tuple[ImageSource, int]] | None] = {}
        self._frames: tuple[FrameSource, dict[FrameOf, int]] | None = None
        self._indexing = ThreadLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedFiles, (self._root, self._names)  # a copy indexes its archives again

    def __len__(self) -> int:
        return len(self._names)

    def _locate(self, index: int) -> tuple[ImageSource, int]:
        if frame := frame_in(self._names[index]):
            with self._indexing:
                frames, positions = self._frames = self._frames or self._index_frames()
            if frame in positions:
                return frames, positions[frame]
        packed = _PACKED.fullmatch(self._names[index])
        if packed is None:
            return self._plain, index
        file, inner = packed.groups()
        column = inner.partition("/")[0] if has_suffix(file, PARQUET_SUFFIXES) else ""
        with self._indexing:
            if (file, column) not in self._finders:
                self._finders[file, column] = self._index(join(self._root, file), column)
        find = self._finders[file, column]
        try:
            return (self._plain, index) if find is None else find(inner)
        except (LookupError, ValueError) as error:
            raise FileNotFoundError(errno.ENOENT, f"No such file in {file}") from error

    def _index_frames(self) -> tuple[FrameSource, dict[FrameOf, int]]:
        named = dict.fromkeys(filter(None, map(frame_in, self._names)))
        names = TextColumn.of({frame.video for frame in named})
        files = FileSource(self._root, names)
        videos = {
            name: StoredImage(files, position, name)
            for position, name in enumerate(names)
            if is_file(join(self._root, name))  # and not a folder with a video's name
        }
        frames = [frame for frame in named if frame.video in videos]
        return FrameSource(videos, frames), {frame: at for at, frame in enumerate(frames)}

    def _index(
        self, file: Location, column: str
    ) -> Callable[[str], tuple[ImageSource, int]] | None:
        if not is_file(file):  # a folder with an archive's name
            return None
        if column:
            cells = self._parquet = self._parquet or ParquetSource()
            first = len(cells)
            with cells.files.open(file) as opened, open_parquet(opened, str(file)) as parquet:
                cells.add(file, parquet, column)
            rows = range(first, len(cells))
            return lambda inner: (cells, rows[int(inner.split("/")[1])])
        archives = self._archives = self._archives or ArchiveSource()
        positions = {}
        for name, member in archives.scan(file).items():
            positions[name] = len(archives)
            archives.add(member)
        return lambda inner: (archives, positions[inner])
