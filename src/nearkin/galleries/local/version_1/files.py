"""The files of version 1, and the steps by which a database takes their place."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nearkin.errors import NearkinError
from nearkin.files import make_folder, remove_partial_files, sync, write_json
from nearkin.galleries.backend import Damaged
from nearkin.galleries.local.folder import (
    DATABASE_FILE,
    MARKER_FILE,
    check_is_free,
    read_marker,
    write_marker,
    writers_lock,
)
from nearkin.outputs import LOCK_FILE
from nearkin.progress import log

DETAILS_FILE = "details.safetensors"
INDEX_FOLDER = "index"
TABLES_FOLDER = "tables"

_STAGING_FOLDER = "upgrade"
_CONVERTING = "is_being_converted"


class Replaced(Exception):
    """A writer has cleared away what was being read."""


@dataclass(frozen=True)
class Manifest:
    """What `gallery.json` held.

    Attributes:
        next_id: rows from this id on were never committed.
        segments: the names of each one's records, vectors and cells (or None) in the index folder.
        strangers: a file in that folder.
        changes: how many rows had changed since the threshold was set.
        to_erase, to_relabel: ids of committed changes that the table had yet to follow.
    """

    space_id: str
    dim: int
    model: str
    model_checksum: int
    table: str
    calibration: dict[str, Any]
    next_id: int
    images: int
    labels: int
    segments: list[list[str]]
    strangers: str | None
    changes: int
    to_erase: list[int] = field(default_factory=list)
    to_relabel: dict[str, list[int]] = field(default_factory=dict)

    def index_files(self) -> set[str]:
        names = (self.strangers, *(name for segment in self.segments for name in segment))
        return set(filter(None, names))


def rebuild_advice(folder: Path) -> str:
    return f"Run `nearkin gallery reindex {folder}`, which recovers it from the other files."


def read_manifest(folder: Path) -> Manifest:
    values = read_marker(folder)
    for name in ("format", "format_version", _CONVERTING):
        values.pop(name, None)
    try:
        manifest = Manifest(**values)
        names = (manifest.model, manifest.table, *manifest.index_files())
        if any(Path(name).name != name or name == ".." for name in names):
            raise ValueError("it names a file outside the gallery")
    except (TypeError, ValueError) as error:
        problem = f"{folder / MARKER_FILE} is missing or damaged."
        raise Damaged(problem, rebuild_advice(folder)) from error
    return manifest


def has_files(folder: Path) -> bool:
    return (folder / TABLES_FOLDER).is_dir() or (folder / INDEX_FOLDER).is_dir()


def is_unconverted(folder: Path) -> bool:
    return not (folder / DATABASE_FILE).exists() and has_files(folder)


def is_being_converted(folder: Path) -> bool:
    return _CONVERTING in read_marker(folder)


def details_file(folder: Path) -> Path | None:
    """None also if it may still hold images that were removed."""
    path = folder / DETAILS_FILE
    return path if path.is_file() and not read_marker(folder).get("to_erase") else None


@contextmanager
def shutting_out_old_releases(folder: Path) -> Iterator[None]:
    """Around the publishing of the database. No old release may write to files that are to go."""
    before = read_marker(folder)
    try:
        write_marker(folder, **before | {_CONVERTING: True})
        yield
    except (OSError, NearkinError) as error:
        if (folder / DATABASE_FILE).exists():
            log.warning(f"The change to {folder} was made, but a power cut may undo it. {error}")
            return
        with suppress(OSError):
            write_json(folder / MARKER_FILE, before)
        raise


def remove_converted_files(folder: Path) -> None:
    """For the holder of the lock, once the database is there. It can be run again."""
    if not is_being_converted(folder):
        return
    sync(folder)
    for name in (TABLES_FOLDER, INDEX_FOLDER, _STAGING_FOLDER):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder / name)
    (folder / DETAILS_FILE).unlink(missing_ok=True)
    write_marker(folder)


@contextmanager
def keeping_writers_out(folder: Path) -> Iterator[None]:
    """Between the steps of a change, the files of version 1 do not agree."""
    with ExitStack() as held:
        with suppress(OSError):  # nobody writes to a read-only folder
            held.enter_context(writers_lock(folder))
        yield


def copy_files(folder: Path, target: Path) -> bool:
    """Copy it as it is, while writers wait. False if it has been converted meanwhile."""
    check_is_free(target)
    with keeping_writers_out(folder):
        if not is_unconverted(folder):
            return False
        make_folder(target)
        remove_partial_files(target)
        partial = target / ".copy.partial"
        try:
            shutil.copytree(folder, partial, ignore=shutil.ignore_patterns(LOCK_FILE, ".*.partial"))
            for path in partial.rglob("*"):
                sync(path)
            for path in sorted(partial.iterdir(), key=lambda path: path.name == MARKER_FILE):
                path.rename(target / path.name)
            sync(target)
        except OSError as error:
            raise NearkinError(f"Cannot make a gallery in {target}. {error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return True
