"""WebDataset tar shards, indexed once and then read at random."""

import json
import os
import re
import tarfile
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.sources import ArchiveSource
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, is_litter
from nearkin.errors import InputError, require
from nearkin.progress import progress

_JSON_KEYS = (("label", "cls", "class", "identity"), ("camera",), ("domain",))
_MOST_SIDECAR_BYTES = 1 << 24
_NUMBERED = re.compile(r"\{(\d+)\.\.(\d+)\}")


def is_shard(path: Path) -> bool:
    return path.suffix.lower() == ".tar" and path.is_file()


def expand_shards(pattern: Path) -> list[Path]:
    """The files that a name such as `train-{000..127}.tar` stands for, if it is one."""
    if not (match := _NUMBERED.search(pattern.name)):
        return []
    numbers = (str(n).zfill(len(match[1])) for n in range(int(match[1]), int(match[2]) + 1))
    shards = []
    for number in numbers:
        shards.append(pattern.with_name(_NUMBERED.sub(number, pattern.name, count=1)))
        require(is_shard(shards[-1]), f"{pattern} names {shards[-1]}, which is not a tar file.")
    return shards


def read_shards(shards: Sequence[Path], root: Path | None = None) -> Catalog:
    """Each image, labelled by the .cls or .json file that shares its name up to the first dot.

    An image is called by its shard's path from `root`, and then its own name.
    """
    shards = [shard.absolute() for shard in shards]
    base = Path(os.path.commonpath([s.parent for s in shards])) if root is None else root.absolute()
    numbers, offsets, sizes = array("i"), array("q"), array("q")

    def records() -> Iterator[Record]:
        with progress("Indexing shards", len(shards)) as advance:
            for number, shard in enumerate(shards):
                members = _scan(shard)
                prefix = shard.relative_to(base).as_posix()
                with shard.open("rb") as file:
                    for name, (offset, size) in members.items():
                        if name.lower().endswith(IMAGE_SUFFIXES):
                            numbers.append(number)
                            offsets.append(offset)
                            sizes.append(size)
                            yield Record(f"{prefix}/{name}", *_read_sidecars(file, members, name))
                advance()

    catalog = Catalog.of_source(ArchiveSource(shards, numbers, offsets, sizes), records(), base)
    require(
        len(catalog), f"{shards[0]} holds no images. Give shards of x.jpg with x.cls or x.json."
    )
    return catalog


def _scan(shard: Path) -> dict[str, tuple[int, int]]:
    """Each member's offset and size."""
    members = {}
    try:
        with tarfile.open(shard, "r:", errors="replace") as archive:
            for member in archive:
                name = PurePosixPath(member.name.lstrip("/"))
                if member.isfile() and not any(map(is_litter, name.parts)):
                    members[str(name)] = member.offset_data, member.size
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{shard} is not a whole, uncompressed tar file ({error}). Copy or unzip it again."
        ) from error
    return members


def _read_sidecars(file: IO[bytes], members: dict[str, tuple[int, int]], image: str) -> list[str]:
    folder, slash, name = image.rpartition("/")
    values: list[Any] = [None] * len(_JSON_KEYS)
    for kind in ("json", "cls"):
        sidecar = f"{folder}{slash}{name.partition('.')[0]}.{kind}"
        if sidecar not in members:
            continue
        offset, size = members[sidecar]
        file.seek(offset)
        try:
            text = file.read(min(size, _MOST_SIDECAR_BYTES)).decode("utf-8-sig")
            if kind == "cls":
                values[0] = text
                continue
            fields = json.loads(text)
            values = [next((fields[k] for k in keys if k in fields), None) for keys in _JSON_KEYS]
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"Cannot read {sidecar} in {file.name}: {error}.") from error
        require(
            not any(isinstance(value, list | dict) for value in values),
            f"{sidecar} in {file.name} has a list or an object for a label. Give one value.",
        )
    return ["" if v is None else unicodedata.normalize("NFC", str(v).strip()) for v in values]
