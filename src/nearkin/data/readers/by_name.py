"""Finding a table's images by their names alone, with or without the extension."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from nearkin.data.columns import Category, TextColumn, TextColumnBuilder
from nearkin.data.readers.named_files import names_a_file
from nearkin.data.readers.part_names import has_role, read_part_name, stage_of
from nearkin.data.readers.remarks import Remarks
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix
from nearkin.data.readers.walking import walk
from nearkin.data.storage.locations import Location, join
from nearkin.errors import InputError


def find_by_name(
    folder: Location,
    root: Location,
    paths: TextColumn,
    parts: Category,
    remarks: Remarks,
    some_are_right: bool,
) -> TextColumn | None:
    """Paths from `root`, or None if nothing was found. Those right from `folder` are kept."""
    index = ImageIndex(root, (above + name for above, names in walk(root) for name in names))
    if index.is_empty and not some_are_right:
        return None
    found = TextColumnBuilder()
    claims: dict[str, str] = {}
    is_own_folder = folder == root
    for row, path in enumerate(paths):
        # Asking the disk about each row is slow, so that comes last unless it is likely to work.
        file = index.unique.get(path) if is_own_folder or not some_are_right else None
        if file is None and not some_are_right:
            file = index.find(path, parts[row])
        if file is None and names_a_file(folder, path):
            file = path if is_own_folder else str(join(folder.resolve(), path))
        elif file is None:
            file = index.find(path, parts[row])
        if "/" in path and file is not None and claims.setdefault(file, path) != path:
            raise InputError(
                f"{claims[file]} and {path} are both found as {join(root, file)}. Restore the "
                "missing image, or correct the paths."
            )
        found.append(file or path)
    column = found.build()
    if is_own_folder and column.buffer == paths.buffer:
        return None
    remarks.notes.append(f"The images were found by their names, below {root}.")
    return column


def preferred_for(part: str, paths: list[str]) -> list[str]:
    """The paths through a part's own folder, or else through the one that it is cut from."""
    source = "train" if stage_of(part) in ("train", "val") else "test"
    roles = [role for role in ("query", "gallery") if has_role(part, role)]
    for wanted in (*roles, stage_of(part), source) if part else ():
        if wanted and (own := [path for path in paths if wanted in _parts_along(path)]):
            return own
    return paths


def _parts_along(path: str) -> list[str]:
    return [read_part_name(folder).part for folder in path.split("/")[:-1]]


class ImageIndex:
    """The images among some files below a folder."""

    def __init__(self, root: Location, files: Iterable[str]) -> None:
        self._root = root
        self.unique: dict[str, str] = {}
        self._shared: dict[str, list[str]] = defaultdict(list)
        self._has_stems = False
        for file in files:
            if file.lower().endswith(IMAGE_SUFFIXES):
                self._add(file.rpartition("/")[2], file)

    @property
    def is_empty(self) -> bool:
        return not self.unique and not self._shared

    def find(self, path: str, part: str) -> str | None:
        name = _composed(path.rpartition("/")[2])
        if not self._has_stems and not has_suffix(name, IMAGE_SUFFIXES):
            self._add_stems()
        if name in self.unique:
            return self.unique[name]
        files = self._shared.get(name)
        if files is None:
            return None
        shared_steps = [_shared_ending(path, file) for file in files]
        most = max(shared_steps)
        closest = [file for file, steps in zip(files, shared_steps, strict=True) if steps == most]
        first, *others = preferred_for(part, closest)
        if others:
            raise InputError(
                f"{path} could be {self._root / first} or {self._root / others[0]}. Give --images "
                "the right folder, or put whole paths in the table."
            )
        return first

    def _add(self, name: str, file: str) -> None:
        if not name.isascii():
            name = _composed(name)
        if name in self._shared:
            self._shared[name].append(file)
        elif self.unique.setdefault(name, file) is not file:
            self._shared[name] = [self.unique.pop(name), file]

    def _add_stems(self) -> None:
        self._has_stems = True
        shared = [(name, file) for name, files in self._shared.items() for file in files]
        for name, file in [*self.unique.items(), *shared]:
            self._add(name.rpartition(".")[0], file)


def _composed(name: str) -> str:
    """macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", name)


def _shared_ending(first: str, second: str) -> int:
    """How many of their innermost folders two paths share."""
    pairs = list(zip(first.split("/")[-2::-1], second.split("/")[-2::-1], strict=False))
    return next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))
