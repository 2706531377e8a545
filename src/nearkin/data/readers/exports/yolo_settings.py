"""What a YOLO data set says of itself: the names of its classes, and its parts."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nearkin.data.readers.exports.annotations import understanding
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.part_names import STAGES, read_part_name
from nearkin.data.readers.suffixes import folder_of, has_suffix, stem_of
from nearkin.errors import InputError

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")

_YAML = (".yaml", ".yml")
_CLASSES = re.compile(r"\b(names|nc)\b")
_MOST_YAML_CHARACTERS = 10**6


@dataclass
class Settings:
    """`parts` has the part of each image or folder that was named, by its path from the root."""

    files: list[str] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    has_keypoints: bool = False
    _nearest: dict[str, dict[int, str]] = field(default_factory=dict)

    def part_of(self, image: str) -> str:
        while image and image not in self.parts:
            image = posixpath.dirname(image)
        return self.parts.get(image, "")

    def names_for(self, tree: Tree, label_file: str) -> dict[int, str]:
        """Without data.yaml, those in the nearest list at or above the file."""
        folder = folder_of(label_file)
        if not self.names and folder not in self._nearest:
            steps = (
                "../" * up + name for up in range(folder.count("/") + 2) for name in NAME_LISTS
            )
            found = next(filter(tree.has, (tree.beside(label_file, s) for s in steps)), None)
            lines = tree.text(found).strip().splitlines() if found else []
            self._nearest[folder] = dict(enumerate(map(str.strip, lines)))
            self.files += [found] if found else []
        return self.names or self._nearest[folder]


def read_settings(tree: Tree) -> Settings | None:
    """From Ultralytics' YAML or Darknet's obj.data. A part by itself has them in its parent."""
    names = tree.singles(*_YAML, ".data")
    if not names and not tree.given and tree.files(".txt") and tree.has("../data.yaml"):
        names = ["../data.yaml"]
    for name in names:
        values = _yaml(tree, name) if has_suffix(name, _YAML) else _darknet(tree, name)
        if isinstance(values, dict) and values.keys() & {"names", "nc"}:
            with understanding(tree.root / name, "YOLO's settings"):
                return _settings(tree, name, values)
    return None


def data_folder(tree: Tree) -> str:
    """Where a YAML file that was given says its data set is, if that is not beside it."""
    values = _yaml(tree, tree.given) if has_suffix(tree.given, _YAML) else None
    return str(values.get("path") or "") if isinstance(values, dict) else ""


def _yaml(tree: Tree, name: str) -> Any:
    import yaml  # slow to import

    if (
        not _CLASSES.search(tree.start(name))
        or len(text := tree.text(name)) > _MOST_YAML_CHARACTERS
    ):
        return None
    try:
        return yaml.load(text, yaml.BaseLoader)  # all text, so that `no` and 007 stay names
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{tree.root / name} is not YAML: {reason}. Correct it.") from error


def _darknet(tree: Tree, name: str) -> dict[str, str]:
    entries = (line.partition("=") for line in tree.start(name).splitlines())
    return {key.strip(): value.strip() for key, _, value in entries}


def _settings(tree: Tree, name: str, values: dict[str, Any]) -> Settings:
    settings = Settings([name], has_keypoints="kpt_shape" in values)
    names = values.get("names", [])
    if isinstance(names, str):
        file = _first(tree, name, names)
        settings.files += [file] if file else []
        names = tree.text(file).strip().splitlines() if file else []
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    settings.names = {int(number): text.strip() for number, text in pairs}
    known = {step for image in tree.images for step in _with_folders(image)}
    stages = ((read_part_name(key).part, value) for key, value in values.items())
    for stage, value in sorted((each for each in stages if each[0] in STAGES), key=_in_order):
        for entry in [value] if isinstance(value, str) else value:
            for path in _listed(tree, name, entry, settings):
                found = next(filter(known.__contains__, _endings(tree, name, path)), None)
                if found:
                    settings.parts.setdefault(found, stage)
    return settings


def _in_order(entry: tuple[str, Any]) -> int:
    return STAGES.index(entry[0])


def _listed(tree: Tree, name: str, entry: str, settings: Settings) -> list[str]:
    """An entry is a folder, or a file that lists images."""
    if not has_suffix(entry, (".txt",)):
        return [entry] if stem_of(entry.rstrip("/")) else []
    file = _first(tree, name, entry)
    settings.files += [file] if file else []
    return [line for _, line in tree.lines(file)] if file else []


def _first(tree: Tree, name: str, path: str) -> str | None:
    return next(filter(tree.has, _endings(tree, name, path)), None)


def _endings(tree: Tree, name: str, path: str) -> Iterator[str]:
    """Paths were written on another machine, so ever more of their start is dropped."""
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    for start in range(len(steps)):
        if not name.startswith(("../", "/")):
            yield tree.beside(name, *steps[start:])
        if not name.startswith("../") or start == 0:
            yield "/".join(steps[start:])


def _with_folders(path: str) -> Iterator[str]:
    while path:
        yield path
        path = posixpath.dirname(path)
