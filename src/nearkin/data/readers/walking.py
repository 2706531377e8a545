"""Listing the files below a folder, on a disk or in object storage."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nearkin.data.images.decoding import has_image_content
from nearkin.data.readers.part_names import read_part_name
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, is_bin, is_litter
from nearkin.data.storage.locations import Location, is_folder
from nearkin.data.storage.retries import is_passing
from nearkin.data.storage.urls import Url
from nearkin.errors import InputError, require

MOST_DEPTH = 100

Files = Iterator[tuple[str, list[str]]]  # a folder such as "a/b/" or "", and names in it


@dataclass
class PassedOver:
    """The folders that a walk left out: those that links reach a second time, and drives' bins."""

    enters_bins: bool = False
    repeats: list[str] = field(default_factory=list)
    bins: set[str] = field(default_factory=set)

    def skips_bin(self, name: str) -> bool:
        if self.enters_bins or not is_bin(name):
            return False
        self.bins.add(name)
        return True


def walk(root: Location, passed: PassedOver | None = None) -> Files:
    """In name order."""
    passed = passed or PassedOver()
    if isinstance(root, Url):
        paths = (path.split("/") for path in root.files())
        for *folders, name in sorted(path for path in paths if not any(map(is_litter, path))):
            if not any(map(passed.skips_bin, folders)):
                yield "".join(f"{folder}/" for folder in folders), [name]
    else:
        yield from _Walk(root, passed).files(root, "")


def is_image_file(root: Location, folder: str, name: str) -> bool:
    """Only a file without an extension goes by its content: a camera's raw file is a TIFF too."""
    if "." in name:
        return name.lower().endswith(IMAGE_SUFFIXES)
    return isinstance(root, Path) and has_image_content(root / folder / name)


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not is_litter(entry.name)]
    except OSError as error:
        if is_passing(error):
            raise
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(visible, key=lambda entry: entry.name)


class _Walk:
    """Parts such as train/ are walked apart, since each may be links into one pool of images."""

    def __init__(self, root: Path, passed: PassedOver) -> None:
        self._root = root
        self._passed = passed
        self._real_root = root.resolve()
        folders = [entry for entry in entries_of(root) if is_folder(entry)]
        self._parts = {
            entry.name: Path(entry).resolve()
            for entry in folders
            if read_part_name(entry.name).part
        }
        self._seen: set[tuple[str, Path]] = set()

    def files(self, folder: Path, relative: str, real: Path | None = None) -> Files:
        require(
            relative.count("/") <= MOST_DEPTH,
            f"{self._root / relative.partition('/')[0]} has folders nested over the limit of "
            f"{MOST_DEPTH} deep. Move the images up, or remove it.",
        )
        names: list[str] = []
        for entry in entries_of(folder):
            if not is_folder(entry):
                names.append(entry.name)
                continue
            if self._passed.skips_bin(entry.name):
                continue
            inner = f"{relative}{entry.name}/"
            is_link = entry.is_symlink()
            target = Path(entry).resolve() if is_link else (real or self._real_root) / entry.name
            if self._is_repeat(inner, target, is_link):
                self._passed.repeats.append(inner)
                continue
            yield relative, names
            names = []
            yield from self.files(Path(entry), inner, target)
        yield relative, names

    def _is_repeat(self, relative: str, target: Path, is_link: bool) -> bool:
        top, _, below = relative.partition("/")
        part = top if top in self._parts else ""
        if is_link and (below or not part):
            # What lies inside is reached under its own name.
            reached = self._parts.values() if part else [self._real_root]
            if any(_is_visibly_inside(target, folder) for folder in reached):
                return True
        is_repeat = target == self._real_root or (part, target) in self._seen
        self._seen.add((part, target))
        return is_repeat


def _is_visibly_inside(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and not any(map(is_litter, path.relative_to(folder).parts))
