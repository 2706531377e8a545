"""Which folders of a tree are parts, such as train/, and which are classes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING, Category
from nearkin.data.readers.part_names import has_role, join_parts, read_part_name, stage_of
from nearkin.data.readers.remarks import Remarks
from nearkin.wording import counted, some_of

Folders = tuple[str, ...]


def labelled_by_folders(catalog: Catalog, folders: Category) -> Catalog:
    """With parts and labels from each image's folder, such as "train/birds/owl/"."""
    counts = dict(zip(folders.names.tolist(), folders.counts().tolist(), strict=True))
    layout = Layout(counts)
    return replace(
        catalog,
        labels=folders.renamed(layout.label_of),
        parts=folders.renamed(layout.part_of) if layout.has_parts else catalog.parts,
    )


def only_parts(catalog: Catalog, remarks: Remarks) -> Catalog:
    """Where a tree has parts, leave out what lies beside them, such as a folder of masks."""
    outside = catalog.parts.codes == MISSING
    if outside.all() or not outside.any():
        return catalog
    paths = catalog.paths.take(np.flatnonzero(outside))
    folders = dict.fromkeys(path[: path.rfind("/") + 1] or path for path in paths)
    remarks.ignored.append(f"{counted(len(paths), 'image')} outside the parts: {some_of(folders)}")
    return catalog.take(np.flatnonzero(~outside))


class Layout:
    """From the number of images in each folder."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        children: dict[Folders, set[str]] = defaultdict(set)
        for steps in map(_steps, counts):
            for depth, name in enumerate(steps):
                children[steps[:depth]].add(name)
        # Folders such as the one that an archive unpacks to, which hold everything.
        self._wrappers: Folders = ()
        while len(children[self._wrappers]) == 1 and not _has_files(self._wrappers, counts):
            name = next(iter(children[self._wrappers]))
            if _parts_among([name]):
                break
            self._wrappers += (name,)
        self._marks = {
            (*above, name): part
            for above, names in children.items()
            for name, part in _parts_among(names).items()
        }
        if self._marks and not self._is_convincing(counts):
            self._marks = {}
        self.has_parts = bool(self._marks)

    def part_of(self, folder: str) -> str:
        steps = _steps(folder)
        marks = [self._marks.get(steps[:depth], "") for depth in range(1, len(steps) + 1)]
        return join_parts(*marks[::-1])  # the outer stage counts: test/train/ holds locomotives

    def label_of(self, folder: str) -> str:
        steps = _steps(folder)
        start = len(self._wrappers) if self._marks else 0
        kept = (steps[at] for at in range(start, len(steps)) if steps[: at + 1] not in self._marks)
        # macOS stores accents decomposed; the same label must not become two.
        return unicodedata.normalize("NFC", "/".join(kept))

    def _is_convincing(self, counts: Mapping[str, int]) -> bool:
        """Deeper down, a few folders called train or test are more likely classes."""
        depth = len(self._wrappers) + 1
        if any(len(steps) == depth for steps in self._marks):
            self._marks = {
                steps: part
                for steps, part in self._marks.items()
                if len(steps) == depth
                or (len(steps) == depth + 1 and steps[:-1] in self._marks and not stage_of(part))
            }
            return True
        images: Counter[str] = Counter()
        for folder, count in counts.items():
            images[self.part_of(folder)] += count
        return len(images.keys() - {""}) > 1 and images[""] < images.total() / 2


def _steps(folder: str) -> Folders:
    return tuple(folder.split("/")[:-1])


def _has_files(steps: Folders, counts: Mapping[str, int]) -> bool:
    return "".join(f"{step}/" for step in steps) in counts


def _parts_among(siblings: Collection[str]) -> dict[str, str]:
    """The folders that are parts. Beside car/ and bus/, train/ is a class."""
    by_rest: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(siblings):
        part, rest = read_part_name(name)
        if part:
            by_rest[rest][name] = part
    for rest, marks in sorted(by_rest.items()):
        parts = set(marks.values())
        are_all_parts = len(marks) == len(siblings) and (len(parts) > 1 or not rest)
        has_start = any(part == "train" or has_role(part, "query") for part in parts)
        if are_all_parts or (has_start and len(parts) > 1):
            return marks
    return {}
