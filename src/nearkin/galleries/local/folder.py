"""The files of a gallery's folder."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nearkin.errors import require
from nearkin.files import PARTIAL, check_format_version, write_json
from nearkin.locks import holding
from nearkin.outputs import LOCK_FILE
from nearkin.progress import log

FORMAT, FORMAT_VERSION = "nearkin-gallery", 2

DATABASE_FILE = "gallery.sqlite"
MARKER_FILE = "gallery.json"  # says what the folder is, also to releases that cannot read it
INDEX_FOLDER = "cells"
CACHE_FOLDER = "cache"
DETECTOR_FILES = f"detector-{'[0-9a-f]' * 16}.*"  # see `detector_name`
# Lists for the user. Each row begins with an id.
LOST_FILE, MISSING_FILE = "lost.csv", "missing.csv"

MARKER = {"format": FORMAT, "format_version": FORMAT_VERSION}

_QUIET_WAIT_SECONDS = 2


def read_marker(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    try:
        values = dict(json.loads((folder / MARKER_FILE).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
    return values if values.get("format") == FORMAT else {}


def write_marker(folder: Path, **more: Any) -> None:
    write_json(folder / MARKER_FILE, more | MARKER)


def is_gallery(folder: Path) -> bool:
    """Also if it is damaged, so that nothing takes it for a folder of images."""
    has_table = any(folder.glob("tables/*.lance")) and any(folder.glob("model-*"))  # version 1
    return (folder / DATABASE_FILE).exists() or bool(read_marker(folder)) or has_table


def check_is_gallery(folder: Path) -> None:
    require(
        is_gallery(folder),
        f"{folder} is not a gallery. `nearkin gallery add {folder} DATA --model MODEL` creates "
        "one.",
    )
    if marker := read_marker(folder):
        check_format_version(folder, marker.get("format_version"), FORMAT_VERSION)


def check_is_free(folder: Path) -> None:
    require(not folder.is_file(), f"{folder} is a file. Give a new or empty folder.")
    require(
        not is_gallery(folder),
        f"{folder} is a gallery already. Open it, or give a new or empty folder.",
    )
    require(
        all(path.name == LOCK_FILE or PARTIAL in path.name for path in folder.glob("*")),
        f"{folder} is not empty and is not a gallery. Give a new or empty folder.",
    )


@contextmanager
def writers_lock(folder: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, it may raise `TimeoutError`."""
    with ExitStack() as held:
        try:
            held.enter_context(holding(folder / LOCK_FILE, _QUIET_WAIT_SECONDS if wait else 0))
        except TimeoutError:
            if not wait:
                raise
            log.info(f"Waiting for another change to {folder}.")
            held.enter_context(holding(folder / LOCK_FILE))
        yield
