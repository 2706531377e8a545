"""Records from folders: flat, by class, split into parts, or named as Market-1501 names them."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.decoding import has_image_content
from nearkin.data.readers.options import Part
from nearkin.data.readers.shards import read_shards
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, is_litter
from nearkin.errors import InputError, require

_MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
_MARKET_NAME = re.compile(r"(-?\d+)_c(\d+)")
_MARKET_JUNK, _MARKET_DISTRACTOR = -1, 0
_EVALUATION_SPLITS = ("test", "val", "valid", "validation")


def is_market_folder(root: Path) -> bool:
    """Whether the folder has Market-1501's three parts."""
    return all((root / name).is_dir() for name in _MARKET_FOLDERS.values())


def read_folder(root: Path, part: Part) -> Catalog:
    """The images of one part, in name order. A folder without parts gives all of its images."""
    shards: list[Path] = []
    catalog = Catalog.of_files(root, _folder_records(root, part, shards))
    if shards and not len(catalog):  # beside loose images, a tar file is more likely their archive
        return read_shards(shards, root)
    kinds = ", ".join(IMAGE_SUFFIXES)
    require(len(catalog), f"{root} holds no images ({kinds}). Give a folder that does.")
    return catalog


def _folder_records(root: Path, part: Part, shards: list[Path]) -> Iterator[Record]:
    """Tar files that it meets are added to `shards`."""
    real = root.resolve()
    if is_market_folder(root):
        for name in _MARKET_FOLDERS.values() if part == "all" else [_MARKET_FOLDERS[part]]:
            yield from _market_records(root / name, f"{name}/")
    elif real.name in _MARKET_FOLDERS.values() and is_market_folder(real.parent):
        yield from _market_records(root, "")
    else:
        for prefix in _split_prefixes(root, part):
            for folder, name in _walk(root / prefix, "", frozenset()):
                if name.lower().endswith(".tar"):
                    shards.append(root / prefix / folder / name)
                    continue
                # macOS stores accents decomposed; the same label must not become two.
                label = unicodedata.normalize("NFC", folder.rstrip("/"))
                yield Record(prefix + folder + name, label)


def _split_prefixes(root: Path, part: Part) -> list[str]:
    folders = {
        entry.name.lower(): f"{entry.name}/" for entry in _entries(root) if _is_folder(entry)
    }
    evaluation = [folders[name] for name in _EVALUATION_SPLITS if name in folders]
    if "train" not in folders or not evaluation:
        return [""]
    if part == "all":
        return [folders["train"], *evaluation]
    return [folders["train"] if part == "train" else evaluation[0]]


def _market_records(folder: Path, prefix: str) -> Iterator[Record]:
    for inner, name in _walk(folder, "", frozenset()):
        match = _MARKET_NAME.match(name)
        if match is None:
            raise InputError(
                f"{folder / inner / name} is in a Market-1501 style folder, but is not named "
                "like 0002_c1s1_000451_03.jpg (identity, then camera). Rename or remove it."
            )
        identity, camera = match.groups()
        if int(identity) != _MARKET_JUNK:
            label = "" if int(identity) == _MARKET_DISTRACTOR else identity
            yield Record(prefix + inner + name, label, str(int(camera)))


def _walk(folder: Path, relative: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
    """(relative folder, file name) of each image or shard. `above` breaks link loops."""
    real = folder.resolve()
    if real in above:
        return
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from _walk(Path(entry), f"{relative}{entry.name}/", above | {real})
        elif _is_wanted(entry):
            yield relative, entry.name


def _is_wanted(entry: os.DirEntry[str]) -> bool:
    """Only a file without an extension goes by its content: a camera's raw file is a TIFF too."""
    if "." in entry.name:
        return entry.name.lower().endswith((*IMAGE_SUFFIXES, ".tar"))
    return has_image_content(Path(entry))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if not is_litter(e.name)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(visible, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points at itself
        return False
