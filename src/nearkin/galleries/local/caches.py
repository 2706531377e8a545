"""Files beside the database that can be made again: the model's, and those of `Backend.cache`."""

import json
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from nearkin.files import replacing, write_json
from nearkin.galleries.backend import State
from nearkin.galleries.local.folder import CACHE_FOLDER

_BYTES_AT_A_TIME = 1 << 22


def chunks_of(path: Path) -> Iterable[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_BYTES_AT_A_TIME):
            yield chunk


def checksum_of(path: Path) -> int | None:
    """None if it cannot be read."""
    checksum = 0
    try:
        for chunk in chunks_of(path):
            checksum = zlib.crc32(chunk, checksum)
    except OSError:
        return None
    return checksum


class Caches:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cache = folder / CACHE_FOLDER

    def model_file(self, name: str, checksum: int, read: Callable[[], Iterable[bytes]]) -> Path:
        """Written again if need be, and in a temporary folder if the gallery's cannot take it."""
        path = self._folder / name
        if checksum_of(path) == checksum:
            return path
        with suppress(OSError):
            return _written(path, read())
        temporary = tempfile.mkdtemp(prefix="nearkin-")
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        return _written(Path(temporary, name), read())

    def store(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        """For the holder of the gallery's lock."""
        self._cache.mkdir(exist_ok=True)
        with replacing(self._cache / name) as partial:
            write(partial)
            note = {"change": state.change, "token": state.token, "checksum": checksum_of(partial)}
        write_json(self._note(name), note)

    def find(self, name: str, has_passed: Callable[[int, str], bool]) -> Path | None:
        """`has_passed` says whether the gallery was ever at a change with a token."""
        with suppress(OSError, KeyError, TypeError, ValueError):
            note = json.loads(self._note(name).read_bytes())
            is_ours = has_passed(note["change"], note["token"])
            if is_ours and note["checksum"] == checksum_of(self._cache / name):
                return self._cache / name
        return None

    def names(self) -> list[str]:
        return sorted(path.name.removesuffix(".json") for path in self._cache.glob("*.json"))

    def drop(self, name: str) -> None:
        for path in (self._cache / name, self._note(name)):
            path.unlink(missing_ok=True)

    def drop_all(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._cache)

    def _note(self, name: str) -> Path:
        return self._cache / f"{name}.json"


def _written(path: Path, chunks: Iterable[bytes]) -> Path:
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(chunks)
    return path
