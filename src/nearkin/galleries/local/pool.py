"""This process's connections. Idle ones are kept, as opening one takes longer than a query.

SQLite shares its locks among all connections of a process to one file. So they are looked after in
one place, and none is open during a fork: the child would believe that it held its parent's locks.
"""

import os
import threading
from collections import defaultdict
from pathlib import Path

from nearkin.errors import NearkinError
from nearkin.galleries.local.connection import Connection

_SECONDS_BEFORE_FORK = 5  # for other threads to finish with theirs


class _Pool:
    def __init__(self) -> None:
        self._guard = threading.Condition()
        self._idle: dict[Path, list[Connection]] = defaultdict(list)
        self._in_use: list[tuple[Path, int]] = []  # with the thread
        self._inherited: set[Path] = set()
        self._forks = 0

    def enter(self, path: Path) -> None:
        """Say that this thread begins to use a database."""
        if path in self._inherited:
            raise NearkinError(
                f"This process was forked while {path.parent} was in use, and cannot use it "
                "safely. Start it with multiprocessing's `spawn` method."
            )
        with self._guard:
            while self._forks and (path, threading.get_ident()) not in self._in_use:
                self._guard.wait()
            self._in_use.append((path, threading.get_ident()))

    def leave(self, path: Path, idle: Connection | None = None) -> None:
        with self._guard:
            if idle is not None:
                self._idle[path].append(idle)
            self._in_use.remove((path, threading.get_ident()))
            if self._forks:
                self._guard.notify_all()

    def take_idle(self, path: Path) -> Connection | None:
        with self._guard:
            return self._idle[path].pop() if self._idle[path] else None

    def close_idle(self, path: Path) -> None:
        with self._guard:
            for connection in self._idle.pop(path, ()):
                connection.close()

    def before_fork(self) -> None:
        self._guard.acquire()
        self._forks += 1
        own = threading.get_ident()
        self._guard.wait_for(
            lambda: all(thread == own for _, thread in self._in_use), _SECONDS_BEFORE_FORK
        )
        for path in list(self._idle):
            self.close_idle(path)

    def in_parent(self) -> None:
        self._forks -= 1
        self._guard.notify_all()
        self._guard.release()

    def in_child(self) -> None:
        self._guard = threading.Condition()
        self._inherited |= {path for path, _ in self._in_use}
        self._in_use, self._forks = [], 0


POOL = _Pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=POOL.before_fork, after_in_parent=POOL.in_parent, after_in_child=POOL.in_child
    )
