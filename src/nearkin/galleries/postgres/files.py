"""Files in the database: models, the detector and caches, and their copies on this machine."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from nearkin.files import replacing
from nearkin.forks import ThreadLock
from nearkin.galleries.local.caches import checksum_of, chunks_of
from nearkin.galleries.postgres.failures import damaged
from nearkin.galleries.postgres.session import Session

_COLUMNS = {
    "name": "text",
    "part": "int4",
    "is_cache": "bool",
    "checksum": "int8",
    "content": "bytea",
}


def upload(session: Session, name: str, file: Path, is_cache: bool = False) -> None:
    """In the place of any of that name."""
    drop(session, name)
    checksum = checksum_of(file)
    parts = enumerate(chunks_of(file))
    session.insert("files", _COLUMNS, ((name, n, is_cache, checksum, part) for n, part in parts))


def drop(session: Session, name: str) -> None:
    session.run("DELETE FROM files WHERE name = $1", name)


class Downloads:
    """In a temporary folder, which goes when this does. Threads may share it."""

    def __init__(self) -> None:
        self._folders: dict[int, Path] = {}  # by process
        self._checksums: dict[Path, int] = {}
        self._lock = ThreadLock()
        weakref.finalize(self, _remove, self._folders)

    def file(self, session: Session, name: str) -> Path | None:
        """None if the database has none."""
        found = session.run("SELECT checksum FROM files WHERE name = $1 AND part = 0", name)
        with self._lock:
            path = self._folder() / Path(name).name
            if not found:
                path.unlink(missing_ok=True)
                return None
            ((checksum,),) = found
            if self._checksums.get(path) != checksum or not path.exists():
                with replacing(path) as partial:
                    with partial.open("wb") as file:
                        file.writelines(_parts(session, name))
                    if checksum_of(partial) != checksum:
                        raise damaged(session.address, f"its file {name} fails its checksum")
                self._checksums[path] = checksum
            return path

    def clear(self) -> None:
        with self._lock:
            _remove(self._folders)

    def _folder(self) -> Path:
        """Systems clear old temporary files away, also under a server that runs for months."""
        folder = self._folders.get(os.getpid())
        if folder is None or not folder.exists():
            folder = self._folders[os.getpid()] = Path(tempfile.mkdtemp(prefix="nearkin-"))
        return folder


def _parts(session: Session, name: str) -> Iterator[bytes]:
    """One at a time, since all of them might not fit the memory."""
    for part in session.keys("part", "FROM files WHERE name = $1", name).tolist():
        yield session.run("SELECT content FROM files WHERE name = $1 AND part = $2", name, part)[0][
            0
        ]


def _remove(folders: dict[int, Path]) -> None:
    if folder := folders.get(os.getpid()):
        shutil.rmtree(folder, ignore_errors=True)
