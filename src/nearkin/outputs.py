"""Output folders. One command writes to each at a time, and a reader finds it old or new, whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nearkin.errors import InputError, NearkinError, require
from nearkin.files import PARTIAL, has_format, make_folder, sync, write_json
from nearkin.locks import holding

LOCK_FILE = ".lock"

_WORKSPACE = ".building"
_LOCK_WAIT_SECONDS = 2  # long enough for a killed command's processes to end
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # from Linux's headers


class FolderKind(NamedTuple):
    """What a command writes.

    Attributes:
        noun: what messages call such a folder.
        marker: the JSON file that declares `format`.
        files: its other files. Anything else in the folder is the user's, and stays.
    """

    noun: str
    format: str
    marker: str
    files: tuple[str, ...] = ()

    def is_at(self, folder: Path) -> bool:
        return has_format(folder / self.marker, self.format)

    def check_usable(self, folder: Path) -> None:
        """Refuse a folder whose contents someone else wrote."""
        require(not folder.is_file(), f"{folder} is a file. Give --out a new or empty folder.")
        if self.is_at(folder) or not folder.exists():
            return
        require(
            all(path.name.endswith((LOCK_FILE, PARTIAL, _WORKSPACE)) for path in folder.iterdir()),
            f"{folder} is not empty and is not {self.noun}. Give --out a new or empty folder.",
        )


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Create a folder and hold it, until the block or the process ends."""
    make_folder(folder)
    with ExitStack() as held:
        try:
            held.enter_context(holding(folder / LOCK_FILE, _LOCK_WAIT_SECONDS))
        except TimeoutError as error:
            raise InputError(refusal) from error
        yield


@contextmanager
def building(folder: Path, kind: FolderKind) -> Iterator[Path]:
    """Yield an empty folder to fill. If the block succeeds, it takes the place of `folder`."""
    kind.check_usable(folder)
    target = folder.resolve()
    is_movable = not os.path.ismount(target) and os.access(target.parent, os.W_OK)
    is_inside = target.exists() and not is_movable
    workspace = (target if is_inside else target.parent) / f".{target.name}{_WORKSPACE}"
    new = workspace / "new"
    with ExitStack() as stack:
        refusal = f"Another command is writing to {folder}. Wait for it, or give another --out."
        stack.enter_context(locked(workspace, refusal))
        stack.callback(shutil.rmtree, workspace, ignore_errors=True)
        try:
            shutil.rmtree(new, ignore_errors=True)  # a killed command's
            new.mkdir()
            yield new
            kind.check_usable(folder)
            _switch(new, target, kind, is_inside)
        except OSError as error:
            raise NearkinError(
                f"Cannot write {folder}: {error.strerror or error}. What it held is unchanged."
            ) from error


def _switch(new: Path, target: Path, kind: FolderKind, is_inside: bool) -> None:
    for path in (*new.iterdir(), new):
        sync(path)
    if not target.exists():
        new.rename(target)
    elif is_inside or Path.cwd().is_relative_to(target) or not _exchange(new, target, kind):
        _move_files(new, target, kind)
    sync(target.parent)


def _exchange(new: Path, target: Path, kind: FolderKind) -> bool:
    """Swap the two folders in one step, where the system can. The user's own files come along."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return False

    def ours(folder: str, names: list[str]) -> tuple[str, ...]:
        return (kind.marker, *kind.files) if Path(folder) == target else ()

    try:
        shutil.copytree(target, new, True, ours, copy_function=os.link, dirs_exist_ok=True)
    except OSError:  # no hard links here
        return False
    failed = libc.renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE)
    return not failed


def _move_files(new: Path, target: Path, kind: FolderKind) -> None:
    """One by one. Meanwhile the marker says so, lest it vouch for a mixture."""
    write_json(target / kind.marker, {"format": kind.format, "incomplete": True})
    for name in (*kind.files, kind.marker):
        with suppress(FileNotFoundError):
            if not (new / name).exists():
                (target / name).unlink()
            (new / name).replace(target / name)
    sync(target)
