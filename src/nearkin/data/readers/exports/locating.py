"""Finding the image that a frame, or a file of annotations, is about."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from nearkin.data.readers.by_name import ImageIndex
from nearkin.data.readers.exports.annotations import Export, Frame, with_progress
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import read_part_name, stage_of
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, folder_of, has_suffix, stem_of
from nearkin.errors import InputError, require
from nearkin.wording import counted

# Folders that say what kind of file they hold, and nothing about what the images show.
IMAGE_FOLDER = re.compile(r"(jpe?g|png)?_?(image|img|photo|picture|frame)s?_?\d*", re.IGNORECASE)
ANNOTATION_FOLDER = re.compile(
    r"(\w+[-_])?(annotation|anno?t?|label|xml|json|txt|gt)s?([-_]\w+|\d+)?", re.IGNORECASE
)

_SAMPLED = 32
_BETWEEN_WORDS = re.compile(r"[-_ /]|(?<=\D)(?=\d)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's, on files that it is given
_LAST_NUMBER = re.compile(r"(\d+)\D*$")


@lru_cache(maxsize=1 << 12)
def telling_folders(folder: str) -> str:
    """The same for labels/train/ as for images/train/."""
    kinds = (IMAGE_FOLDER, ANNOTATION_FOLDER)
    words = (word for word in _BETWEEN_WORDS.split(folder) if word)
    return "".join(f"{word}/" for word in words if not any(k.fullmatch(word) for k in kinds))


def without_image_folders(folder: str) -> str:
    return "".join(f"{s}/" for s in folder.split("/")[:-1] if not IMAGE_FOLDER.fullmatch(s))


def with_images(tree: Tree, export: Export) -> Iterator[tuple[str, str]]:
    """Each of an export's files with the image that it is named after, or else an empty name.

    The name inside such a file is often that of the image before it was renamed.
    """
    twins: dict[tuple[str, str], list[str]] = defaultdict(list)
    for image in tree.images:
        twins[_kinship(image)].append(image)
    paired = {folder_of(name) for name in export.files if _kinship(name) in twins}
    finder = Finder(tree)
    for name in with_progress(f"Reading {export.format}", export.files):
        folder = folder_of(name)
        if found := twins.get(_kinship(name)):
            yield name, min(found, key=lambda image: (folder_of(image) != folder, image))
        elif folder in paired:  # a namesake in another folder is another image
            yield name, ""
        else:
            yield name, finder.by_name(folder + stem_of(name), _part_along(folder)) or ""


def _kinship(path: str) -> tuple[str, str]:
    return telling_folders(folder_of(path)), unicodedata.normalize("NFC", stem_of(path))


def _part_along(folder: str) -> str:
    return next(filter(None, (read_part_name(step).part for step in folder.split("/"))), "")


def images_by_folder(tree: Tree) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for image in tree.images:
        folders[folder_of(image)].append(image)
    return folders


def numbered(images: Collection[str]) -> dict[int, str]:
    """Frames by the last number in their names, in order. Empty unless each has its own."""
    matches = ((_LAST_NUMBER.search(stem_of(image)), image) for image in images)
    found = {int(match[1]): image for match, image in matches if match}
    return dict(sorted(found.items())) if len(found) == len(images) else {}


def usual_folders(tree: Tree, file: str, subset: str = "") -> list[str]:
    """Where tools put the images of a file of annotations."""
    steps = [("",), ("images",), ("data",), ("..", "images"), ("..",)]
    if subset:
        steps[1:1] = [("images", subset), (subset,), ("..", "images", subset), ("..", subset)]
    if tree.image_root != tree.root:
        return [subset, ""]
    return [tree.beside(file, *each) for each in steps]


class Finder:
    """Gives frames their paths from the tree's `image_root`."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._claims: dict[str, str] = {}

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self._tree.image_root, self._tree.images)

    def by_name(self, path: str, part: str) -> str | None:
        """Also with another extension, or without what Label Studio put before the name."""
        folder, name = folder_of(path), path.rpartition("/")[2]
        names = [name, stem_of(name)] if has_suffix(name, IMAGE_SUFFIXES) else [name]
        names += [_UPLOAD_PREFIX.sub("", each) for each in names]
        found = (self._index.find(folder + each, part) for each in dict.fromkeys(names))
        return next(filter(None, found), None)

    def place(self, export: Export) -> str | None:
        """Returns the folder that the paths started at, unless the images were found by name."""
        for frame in export.frames:
            frame.path = frame.path.replace("\\", "/")
        sample = export.frames[:: len(export.frames) // _SAMPLED + 1]
        folder = self._holder(sample, export.folders)
        if folder is None:
            folder = self._holder(sample, self._folders_above(sample, export.part), least=0.5)
            self._doubt(export, folder or "")
        if folder is None:
            self._place_by_name(export)
            return None
        for frame in export.frames:
            frame.path = self._spelled(_joined(folder, frame.path))
        return folder

    def _doubt(self, export: Export, folder: str) -> None:
        """The frames of every video have the same names."""
        own, found = stage_of(export.part), stage_of(_part_along(folder))
        if own and found and own != found:
            self._tree.remarks.warnings.append(
                f"{export.files[0]} is of the {own} part, and its images were found only in "
                f"{folder}/. If those are others of the same names, restore its own."
            )

    def _holder(
        self, sample: Sequence[Frame], folders: Iterable[str], least: float = 0
    ) -> str | None:
        """The folder with the most of a sample, if that is over the share `least`."""
        best, most = None, least * len(sample)
        for folder in dict.fromkeys(folders):
            held = sum(self._tree.has_image(_joined(folder, frame.path)) for frame in sample)
            if held > most:
                best, most = folder, held
            if held == len(sample):
                break
        return best

    def _folders_above(self, sample: Sequence[Frame], part: str) -> list[str]:
        """The one folder, if any, below which all that are found by name lie as written."""
        found = ((self.by_name(frame.path, frame.part or part), frame.path) for frame in sample)
        above = Counter(
            file.removesuffix(path).rstrip("/")
            for file, path in found
            if file and f"/{file}".endswith(f"/{path}")
        )
        return list(above) if len(above) == 1 else []

    def _spelled(self, path: str) -> str:
        """With the extension that it lacks, or without the prefix that its file lacks."""
        is_renamed = _UPLOAD_PREFIX.match(stem_of(path)) and not self._tree.has_image(path)
        if "://" in path or (has_suffix(path, IMAGE_SUFFIXES) and not is_renamed):
            return path
        found = self.by_name(path, "")
        return found if found and folder_of(found) == folder_of(path) else path

    def _place_by_name(self, export: Export) -> None:
        for frame in export.frames:
            file = self.by_name(frame.path, frame.part or export.part)
            if file is None:
                continue
            claim = posixpath.join(frame.video, frame.path)
            if (earlier := self._claims.setdefault(file, claim)) != claim:
                raise InputError(
                    f"{earlier} and {claim} are both found as {self._tree.image_root / file}. "
                    "Restore the missing image."
                )
            frame.path = file


def require_images(tree: Tree, export: Export, lost: Sequence[str]) -> None:
    """`lost` are files of annotations for which no image was found."""
    require(
        export.frames,
        f"The images of {export.format} files such as {tree.root / export.files[0]} are not "
        "there. Give --images DIR, or export again with the images.",
    )
    if lost:
        tree.remarks.warnings.append(
            f"Left out {counted(len(lost), export.format + ' file')} whose images are not there, "
            f"such as {lost[0]}."
        )


def _joined(folder: str, path: str) -> str:
    return path if "://" in path else posixpath.normpath(posixpath.join(folder, path))
