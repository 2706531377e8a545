"""WebDataset samples: files that share a name, such as x.jpg, x.mask.png and x.json."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from nearkin.data.readers.archive_members import ArchiveSource, Member
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix
from nearkin.data.readers.tables.column_names import COMMON_NAMES, plain
from nearkin.errors import InputError

_LABEL_KEYS = ("label", "cls", "class", "identity")
_MOST_SIDECAR_BYTES = 1 << 24


class Sample(NamedTuple):
    """`key` is what the names of its files start with."""

    key: str
    image: str


class Samples:
    """One image for each sample of an archive.

    Attributes:
        extras: the other images of samples, such as masks.
    """

    def __init__(self, members: dict[str, Member], options: ReadOptions) -> None:
        self._members = members
        named = options.named_columns
        self._image_kind = named.pop("path", None)
        # A column may be a kind of file, as with label=txt.
        self._kinds = list(dict.fromkeys(["json", "cls", *named.values()]))
        images: dict[str, list[str]] = defaultdict(list)
        for name in members:
            if has_suffix(name, IMAGE_SUFFIXES):
                images[self._key_of(name)].append(name)
        chosen = {name: key for key, names in images.items() for name in self._choose(key, names)}
        self.samples = [Sample(chosen[name], name) for name in members if name in chosen]
        self.extras = [name for names in images.values() for name in names if name not in chosen]
        self.have_sidecars = any(map(self._has_sidecar, images))

    def fields(self, source: ArchiveSource, archive: str) -> list[dict[str, Any]]:
        """What each sample's other files say, with its image's name as its `path`."""
        return [
            read_sidecars(source, self._members, archive, key, self._kinds) | {"path": image}
            for key, image in self.samples
        ]

    def _key_of(self, name: str) -> str:
        stem = name.rpartition(".")[0]
        return stem if self._has_sidecar(stem) else first_dot_key(name)

    def _has_sidecar(self, key: str) -> bool:
        return any(f"{key}.{kind}" in self._members for kind in self._kinds)

    def _choose(self, key: str, names: list[str]) -> list[str]:
        if self._image_kind and f"{key}.{self._image_kind}" in names:
            return [f"{key}.{self._image_kind}"]
        bare = [name for name in names if name.rpartition(".")[0] == key]
        if self._has_sidecar(key):
            return [min(bare or names, key=_suffix_rank)]
        # In class folders, a.1.jpg beside a.jpg is another photo.
        numbered = [name for name in names if name[len(key) + 1 :][:1].isdigit()]
        return [*bare, *numbered] if bare else names


def first_dot_key(name: str) -> str:
    folder, slash, own = name.rpartition("/")
    return folder + slash + own.partition(".")[0]


def read_sidecars(
    source: ArchiveSource, members: dict[str, Member], archive: str, key: str, kinds: Iterable[str]
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for kind in kinds:
        if (member := members.get(f"{key}.{kind}")) is None:
            continue
        try:
            if member.size > _MOST_SIDECAR_BYTES:
                raise ValueError("it is over the limit of 16 MB")
            text = source.read(member).decode("utf-8-sig")
            if kind == "json":
                fields = _json_fields(json.loads(text))
            else:
                fields[kind] = text.strip()
        except (ValueError, RecursionError, struct.error) as error:
            raise InputError(f"Cannot read {key}.{kind} in {archive}: {error}.") from error
    label = "cls" if f"{key}.cls" in members else next((k for k in _LABEL_KEYS if k in fields), "")
    return fields | {"label": fields[label]} if label else fields


def _json_fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    return {key: value[key] for key in value if plain(key) not in COMMON_NAMES["path"]}


def _suffix_rank(name: str) -> int:
    """Beside a JPEG, a PNG is most often its mask."""
    return IMAGE_SUFFIXES.index("." + name.rpartition(".")[2].lower())
