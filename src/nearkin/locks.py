"""A lock between processes that does not outlast its holder."""

import errno
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from nearkin.progress import log

_RENEWAL_SECONDS = 2.0
_MISSED_RENEWALS = 15  # after which the holder counts as dead
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)


def holding(path: Path, seconds: float | None = None) -> AbstractContextManager[Any]:
    """Wait at most `seconds` for the lock, and then raise `TimeoutError`."""
    if has_system_locks(path.parent):
        return filelock.FileLock(path, timeout=-1 if seconds is None else seconds)
    return _leased(path, seconds)


def has_system_locks(folder: Path) -> bool:
    """Lustre can be mounted without them, and then refuses them on files, but not on folders.

    The file is a new one, since closing a database's file would drop this process's locks on it.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(prefix=".", suffix=".lock", dir=folder) as file:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # a folder that takes no new file tells nothing
        return error.errno not in _NO_LOCKS
    return True


@contextmanager
def _leased(path: Path, seconds: float | None) -> Iterator[None]:
    """The file is the lock, for as long as its holder keeps touching it."""
    _take_lease(path, seconds)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=renew, name="lock-renewal", daemon=True).start()
    try:
        yield
    finally:
        released.set()
        path.unlink(missing_ok=True)


def _take_lease(path: Path, seconds: float | None) -> None:
    """Machines' clocks differ, so it watches for renewals and never reads their age."""
    started = time.monotonic()
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return
        with suppress(FileNotFoundError):
            if seconds != 0 and not _is_renewed(path):
                log.info(f"Taking over {path}, whose holder has gone.")
                path.unlink()
            elif seconds is not None and time.monotonic() - started >= seconds:
                raise TimeoutError(f"{path} is held.")


def _is_renewed(path: Path) -> bool:
    touched = path.stat().st_mtime_ns
    for _ in range(10 * _MISSED_RENEWALS):
        time.sleep(_RENEWAL_SECONDS / 10)
        if path.stat().st_mtime_ns != touched:
            return True
    return False
