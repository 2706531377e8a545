"""Opening a file that a path or a URL names."""

import io
import os
import stat
from pathlib import Path
from typing import IO

from nearkin.data.storage.urls import Url, is_url
from nearkin.files import PathLike

Location = Path | Url

# A table is not trusted to name any other server.
_OBJECT_STORES = ("s3://", "gs://", "gcs://", "az://", "abfs://")


def locate(name: PathLike) -> Location:
    return Url.parse(str(name)) if is_url(name) else Path(name)


def join(root: Location, name: str) -> Location:
    """The file that a table means by a relative path, an absolute one or a URL."""
    return Url.parse(name) if name.startswith(_OBJECT_STORES) else root / name


def open_file(location: Location) -> IO[bytes]:
    """For a file that is read whole, such as an image."""
    if isinstance(location, Url):
        return io.BytesIO(location.read())
    if not stat.S_ISREG(location.stat().st_mode):  # opening a named pipe would wait for ever
        raise OSError("it is not a regular file")
    return location.open("rb")


def file_size(location: Location) -> int:
    return location.size() if isinstance(location, Url) else location.stat().st_size


def file_version(location: Location) -> object:
    """It changes when the file does. None if there is no telling."""
    if isinstance(location, Url):
        return location.version()
    status = location.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_file(location: Location) -> bool:
    # Unlike `Path.is_file`, this takes a name that is too long for a missing file.
    return location.is_file() if isinstance(location, Url) else os.path.isfile(location)  # noqa: PTH113


def subfolders(folder: Location) -> list[str]:
    """Names in order, or none if the folder cannot be listed."""
    try:
        if isinstance(folder, Url):
            return sorted(folder.folders())
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if is_folder(entry))
    except OSError:
        return []


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points at itself
        return False
