"""Writes that a crash cannot leave half done, and checks on what is read back."""

import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nearkin.addresses import is_database_url
from nearkin.errors import InputError, require

PathLike = str | os.PathLike[str]

PARTIAL = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(argument: str, value: object) -> Path:
    """The path that a user passed as `argument`."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{argument} must be a path; got {type(value).__name__}.")
    require(not is_database_url(value), f"{argument} must be a path, and not a database's URL.")
    return Path(value)


def partial_path(path: Path) -> Path:
    """Where `path` is built before it is renamed into place."""
    return path.with_name(f".{path.name}{PARTIAL}")


def sync(path: Path) -> None:
    """Push a file, or a folder's list of names, to the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """On macOS, `fsync` leaves the bytes in the drive's own cache, which a power cut loses."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # network shares refuse it, each with an error of its own
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def publish(path: Path) -> None:
    """Move the finished `partial_path(path)` into place."""
    sync(partial_path(path))
    partial_path(path).replace(path)
    sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it replaces `path` only if the block succeeds."""
    try:
        # A temporary folder, as a temporary file could be read by its owner alone.
        with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as folder:
            written = Path(folder) / path.name
            yield written
            sync(written)
            written.replace(path)
    except OSError as error:
        if error.errno in NO_ROOM:  # a failed write names no file, or the temporary one
            error.filename = str(path)
        raise
    sync(path.parent)


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left in a folder. Only the holder of its lock may do so."""
    for path in folder.glob(f".*{PARTIAL}"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def copy_file(source: Path, target: Path) -> None:
    """Replace `target` atomically."""
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 text file atomically."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file atomically."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """An object that nearkin stored."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def make_folder(folder: Path) -> None:
    """Create an output folder, or say why it cannot be."""
    require(not is_database_url(folder), "The output must be a folder, and not a database's URL.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {folder}: {error.strerror}. Choose another.") from error


def has_format(manifest: Path, name: str) -> bool:
    """Whether a JSON file exists and declares the given nearkin format."""
    try:
        return bool(json.loads(manifest.read_text(encoding="utf-8"))["format"] == name)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def check_format_version(path: object, found: object, supported: int) -> None:
    """Refuse what a later release wrote."""
    require(
        isinstance(found, int) and found <= supported,
        f"{path} has format version {found}, and this nearkin reads up to {supported}. "
        "Upgrade nearkin.",
    )
