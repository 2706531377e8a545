"""One connection to a gallery's database, whose failures are nearkin's own errors."""

import errno
import math
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nearkin.errors import NearkinError
from nearkin.galleries.backend import Damaged

_BUSY_SECONDS = 0.05  # for one try. SQLite's own waiting is deaf to signals
_LEAST_ROOM = 1 << 16  # bytes
_SIGNS_OF_DAMAGE = (
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,  # such as a table that is not there
    sqlite3.SQLITE_NOTADB,
)


class DiskFailure(NearkinError):
    """The disk is full, read-only or failing. The database itself may be sound."""


def salvage_advice(folder: Path) -> str:
    return (
        "Keep this folder as it is. Restore a backup to another folder, or run `nearkin gallery "
        f"copy {folder} NEW --salvage`, which copies all that is intact and lists the rest."
    )


class Connection:
    """Threads may share it. `options` are those of SQLite's URIs.

    Attributes:
        is_immutable: whether it takes no locks, and so needs a file that nobody changes.
        signature: for its owner to note what the files looked like.
    """

    def __init__(self, path: Path, options: str = "mode=rw") -> None:
        self.path = path
        self.is_immutable = "immutable" in options
        self.signature: object = None
        self._turn = threading.Lock()
        try:
            self._sqlite = sqlite3.connect(
                f"{path.as_uri()}?{options}",
                _BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        except sqlite3.Error as error:
            raise self._explained(error) from error
        self._sqlite.text_factory = bytes  # damaged text need not decode

    def run(self, statement: str, *values: object, patience: float = math.inf) -> list[Any]:
        """Returns the rows. It waits so many seconds for other connections' locks."""
        deadline = time.monotonic() + patience
        with self._turn:
            while True:
                try:
                    return self._sqlite.execute(statement, values).fetchall()
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    if _code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                        raise self._explained(error) from error
                time.sleep(_BUSY_SECONDS / 10)

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._turn:
            try:
                self._sqlite.executemany(statement, rows)
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def set(self, **pragmas: object) -> None:
        for name, value in pragmas.items():
            self.run(f"PRAGMA {name} = {value}")

    @property
    def rows_written(self) -> int:
        return self._sqlite.total_changes

    @property
    def writes_ahead(self) -> bool:
        """Whether a writer can commit while this reads."""
        return self.run("PRAGMA journal_mode") == [(b"wal",)]

    def empty_journal(self, seconds: float) -> bool:
        """Move what is committed into the database's own file. False if readers kept it waiting."""
        deadline = time.monotonic() + seconds
        while self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_BUSY_SECONDS / 10)
        return True

    def copy_to(self, other: "Connection") -> None:
        try:
            self._sqlite.backup(other._sqlite)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error

    def roll_back(self) -> None:
        """After some failures, SQLite has done so itself."""
        self._sqlite.rollback()

    def close(self) -> None:
        """What is not committed is undone."""
        with self._turn:
            self._sqlite.close()

    def damaged(self, problem: str) -> Damaged:
        return Damaged(f"{self.path} is damaged: {problem}.", salvage_advice(self.path.parent))

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        code = _code_of(error)
        if code in _SIGNS_OF_DAMAGE:
            return self.damaged(str(error))
        is_full = code == sqlite3.SQLITE_FULL
        if code == sqlite3.SQLITE_IOERR:  # which is all that it says if its journal cannot begin
            is_full = shutil.disk_usage(self.path.parent).free < _LEAST_ROOM
        cause = os.strerror(errno.ENOSPC) if is_full else error
        return DiskFailure(f"SQLite cannot use {self.path}: {cause}.")


def _code_of(error: Exception) -> int:
    """It has none if its message quotes damaged bytes, which Python cannot decode."""
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)) & 0xFF
