"""WebDataset tar shards, indexed once and then read at random.

An image in a shard has the path `shard.tar/name.jpg`, which `open_file` reads like any other.
"""

import io
import json
import re
import tarfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Record
from nearkin.data.suffixes import IMAGE_SUFFIXES, is_litter
from nearkin.errors import InputError, require
from nearkin.progress import progress
from nearkin.seeds import derive_seed

_JSON_KEYS = (("label", "cls", "class", "identity"), ("camera",), ("domain",))
_MOST_SIDECAR_BYTES = 1 << 24
_NUMBERED = re.compile(r"\{(\d+)\.\.(\d+)\}")

# For each shard: (3, members) of name hashes in rising order, offsets and sizes.
_indexes: dict[tuple[Path, int, int], NDArray[np.int64]] = {}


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


def shard_records(root: Path, shards: Sequence[str]) -> Iterator[Record]:
    """Each image, labelled by the .cls or .json file that shares its name up to the first dot."""
    with progress("Indexing shards", len(shards)) as advance:
        for shard in shards:
            members = _scan(root / shard)
            with (root / shard).open("rb") as file:
                for name in members:
                    if name.lower().endswith(IMAGE_SUFFIXES):
                        yield Record(f"{shard}/{name}", *_read_sidecars(file, members, name))
            advance()


def open_file(path: Path) -> IO[bytes]:
    """A file on disk, or in a shard."""
    if (place := _locate(path)) is None:
        return path.open("rb")
    with place[0].open("rb") as file:
        file.seek(place[1])
        return io.BytesIO(file.read(place[2]))


def file_size(path: Path) -> int:
    return path.stat().st_size if (place := _locate(path)) is None else place[2]


def _locate(path: Path) -> tuple[Path, int, int] | None:
    shard = next(filter(is_shard, path.parents), None) if ".tar" in str(path).lower() else None
    if shard is None:
        return None
    if _identity(shard) not in _indexes:
        _scan(shard)
    hashes, offsets, sizes = _indexes[_identity(shard)]
    wanted = derive_seed(path.relative_to(shard).as_posix())
    place = int(np.searchsorted(hashes, wanted))
    if place == len(hashes) or hashes[place] != wanted:
        raise FileNotFoundError(2, "No such file in the shard", str(path))
    return shard, int(offsets[place]), int(sizes[place])


def _identity(shard: Path) -> tuple[Path, int, int]:
    status = shard.stat()
    return shard.absolute(), status.st_size, status.st_mtime_ns


def _scan(shard: Path) -> dict[str, tuple[int, int]]:
    """Each member's offset and size. Only a compact index of them is kept."""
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
    rows = sorted((derive_seed(name), *place) for name, place in members.items())
    _indexes[_identity(shard)] = np.array(rows, np.int64).reshape(-1, 3).T.copy()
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
