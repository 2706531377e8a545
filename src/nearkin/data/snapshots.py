"""The data as it was when a run started, and what has changed since."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.files import replacing
from nearkin.wording import some_of

Checksums = NDArray[np.uint32]

_SIGNATURES_FILE = "signatures.npy"
_IMAGES_FILE = "images.npz"


@dataclass(frozen=True)
class DataSnapshot:
    """Attributes:
    fingerprint: digests, small enough for the run's record and for each checkpoint.
    signatures: a checksum of each image file.
    catalogs: the images, of a snapshot that was just taken.
    folder: where a loaded one has their names, which are read only to explain a change.
    """

    fingerprint: dict[str, Any]
    signatures: Checksums
    catalogs: Sequence[Catalog] = ()
    folder: Path | None = None

    @property
    def is_of_first_release(self) -> bool:
        return "groups" not in self.fingerprint

    def save(self, folder: Path) -> None:
        """Write all but the fingerprint, which the run's record holds."""
        with replacing(folder / _SIGNATURES_FILE) as partial, partial.open("wb") as file:
            np.save(file, self.signatures)
        if self.catalogs:
            names = "\0".join(path for catalog in self.catalogs for path in catalog.paths).encode()
            details = np.concatenate([_details(catalog) for catalog in self.catalogs])
            with replacing(folder / _IMAGES_FILE) as partial, partial.open("wb") as file:
                np.savez_compressed(file, names=np.frombuffer(names, np.uint8), details=details)

    @staticmethod
    def load(folder: Path, fingerprint: dict[str, Any]) -> "DataSnapshot":
        try:
            signatures = np.load(folder / _SIGNATURES_FILE)
        except (OSError, ValueError, EOFError):  # the fingerprint alone then vouches for the data
            signatures = np.empty(0, np.uint32)
        return DataSnapshot(fingerprint, signatures, folder=folder)

    def changes_since(self, earlier: "DataSnapshot") -> list[str]:
        """Phrases that name the files, or else the digests, that differ."""
        if self.fingerprint == earlier.fingerprint:
            return []
        digests = list(_differences(earlier.fingerprint, self.fingerprint))
        counts = [phrase for phrase in digests if "number of images" in phrase]
        files = self._changed_files(earlier)
        return [*files, *counts] if files else digests

    def _changed_files(self, earlier: "DataSnapshot") -> list[str]:
        now = self._images()
        before = earlier._images()
        if not before:  # without the names, a file is new if no file had its checksum
            known = set(earlier.signatures.tolist())
            new = [name for name, rows in now.items() if known and rows[0][0] not in known]
            return [f"new or changed: {some_of(new)}"] if new else []
        kept = [name for name in now if name in before]
        kinds = {
            "added": [name for name in now if name not in before],
            "removed": [name for name in before if name not in now],
            "changed": [n for n in kept if _differ(now[n], before[n], 0)],
            "relabelled": [n for n in kept if _differ(now[n], before[n], 1)],
        }
        # Adding a file to a large set moves the sample whose contents are signed.
        if len(kinds["changed"]) > 1000 and (kinds["added"] or kinds["removed"]):
            del kinds["changed"]
        return [f"{kind}: {some_of(names)}" for kind, names in kinds.items() if names]

    def _images(self) -> dict[str, list[tuple[int, int]]]:
        """For each name, its records' checksums of the file and of the other columns."""
        try:
            if self.folder is None:
                names = [path for catalog in self.catalogs for path in catalog.paths]
                details = np.concatenate([_details(catalog) for catalog in self.catalogs])
            else:
                with np.load(self.folder / _IMAGES_FILE) as saved:
                    names = saved["names"].tobytes().decode().split("\0")
                    details = saved["details"]
            images: dict[str, list[tuple[int, int]]] = {}
            for name, *both in zip(names, self.signatures.tolist(), details.tolist(), strict=True):
                images.setdefault(name, []).append((both[0], both[1]))
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):
            return {}
        return images


def _differ(first: list[tuple[int, int]], second: list[tuple[int, int]], which: int) -> bool:
    return {each[which] for each in first} != {each[which] for each in second}


def _details(catalog: Catalog) -> Checksums:
    """A checksum of each record's label, camera, domain, group and box."""
    mixed = np.zeros(len(catalog), np.uint32)
    for column in (catalog.labels, catalog.cameras, catalog.domains, catalog.groups):
        checksums = [zlib.crc32(name.encode()) for name in column.names]
        mixed = mixed * np.uint32(31) + np.array([*checksums, 0], np.uint32)[column.codes]
    if catalog.boxes is not None:
        sides = np.nan_to_num(catalog.boxes).view(np.uint32)
        mixed += sides @ np.array([3, 5, 7, 11], np.uint32)
    return mixed


def _differences(saved: dict[str, Any], found: dict[str, Any]) -> Iterator[str]:
    for name in saved | found:
        old, new = saved.get(name, 0), found.get(name, 0)
        if old != new and "number" in name:
            yield f"the {name} was {old} and is now {new}"
        elif old != new:
            yield f"the {name} differ"
