"""`gallery.json`, which names a gallery's files. Replacing it is what commits a change."""

import dataclasses
import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nearkin.errors import InputError, require
from nearkin.files import check_format_version, write_json
from nearkin.galleries.calibration import Calibration
from nearkin.outputs import FolderKind

FORMAT, FORMAT_VERSION = "nearkin-gallery", 1
MANIFEST_FILE = "gallery.json"
DETAILS_FILE = "details.safetensors"
INDEX_FOLDER = "index"
TABLES_FOLDER = "tables"
STAGING_FOLDER = "upgrade"

FOLDER = FolderKind("a gallery", FORMAT, MANIFEST_FILE)


class SegmentFiles(NamedTuple):
    """One part of the index, as names of files in the index folder. Small parts have no cells."""

    records: str
    vectors: str
    cells: str | None = None


@dataclass(frozen=True)
class Manifest:
    """Attributes:
    model, table: the model's file, and the table of the store.
    next_id: rows from this id on were never committed.
    strangers: a file in the index folder, of photos that calibrate the threshold.
    changes: how many rows have changed since the threshold was set.
    to_erase, to_relabel: ids of committed changes that the table has yet to follow.
    """

    space_id: str
    dim: int
    model: str
    model_checksum: int
    table: str
    calibration: Calibration
    next_id: int = 0
    images: int = 0
    labels: int = 0
    segments: tuple[SegmentFiles, ...] = ()
    strangers: str | None = None
    changes: int = 0
    to_erase: list[int] = field(default_factory=list)
    to_relabel: dict[str, list[int]] = field(default_factory=dict)

    def index_files(self) -> set[str]:
        names = (self.strangers, *(name for segment in self.segments for name in segment))
        return set(filter(None, names))


def new_name(suffix: str = "") -> str:
    """No name is used twice, so a reader may keep whatever it has opened."""
    return uuid.uuid4().hex[:16] + suffix


def read_manifest_text(folder: Path) -> bytes:
    try:
        return (folder / MANIFEST_FILE).read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{folder} is not a gallery. `nearkin gallery add {folder} DATA --model MODEL` "
            "creates one."
        ) from error


def parse_manifest(folder: Path, text: bytes) -> Manifest:
    try:
        values: dict[str, Any] = json.loads(text)
        require(values.pop("format") == FORMAT, f"{folder} is not a gallery that nearkin wrote.")
        check_format_version(folder, values.pop("format_version"), FORMAT_VERSION)
        values["calibration"] = Calibration(**values["calibration"])
        values["segments"] = tuple(SegmentFiles(*names) for names in values["segments"])
        manifest = Manifest(**values)
        names = (manifest.model, manifest.table, *manifest.index_files())
        if any(Path(name).name != name or name == ".." for name in names):
            raise ValueError("it names a file outside the gallery")
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / MANIFEST_FILE} is damaged ({error}). Restore it from a backup."
        ) from error
    return manifest


def read_manifest(folder: Path) -> Manifest:
    return parse_manifest(folder, read_manifest_text(folder))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    heading = {"format": FORMAT, "format_version": FORMAT_VERSION}
    write_json(folder / MANIFEST_FILE, heading | dataclasses.asdict(manifest))
