"""Transactions on a gallery's database, on whichever kind of file system holds it.

On a local disk, SQLite's write-ahead log lets readers go on during a change. That log needs memory
that all users share, so on a network the rollback journal takes its place. A reader that cannot
take locks at all reads without them, and reads again if the file has changed meanwhile.
"""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from nearkin.errors import NearkinError
from nearkin.files import partial_path, publish
from nearkin.galleries.backend import Damaged, Result
from nearkin.galleries.local.connection import Connection, DiskFailure
from nearkin.galleries.local.folder import DATABASE_FILE, writers_lock
from nearkin.galleries.local.pool import POOL
from nearkin.galleries.local.tables import create_tables
from nearkin.locks import has_system_locks

SECONDS_FOR_READERS = 5  # that a change waits, before it leaves itself in the journal

_PAGE_BYTES = 1 << 14
_PAGE_COUNT = slice(28, 32)  # in the file's header
_CACHE_KILOBYTES = 1 << 14
_READS_BEFORE_KEEPING = 4  # an open connection keeps SQLite's files there, and a change needs a few
_NETWORK_FILE_SYSTEMS = (
    *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "davfs", "gfs2", "glusterfs", "gpfs"),
    *("lustre", "nfs", "ocfs2", "panfs", "smb", "vboxsf", "virtiofs", "webdav", "wekafs"),
    *("fuse.", "macfuse"),  # such as sshfs, and buckets
)


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder.resolve() / DATABASE_FILE
        self._shared_memory = f"{self.path}-shm"
        self._reads = 0  # since the last write
        weakref.finalize(self, POOL.close_idle, self.path)

    def read(self, use: Callable[[Connection], Result]) -> Result:
        while True:
            try:
                return self._read_once(use)
            except _ChangedMeanwhile:
                continue

    @contextmanager
    def opened_despite_damage(self) -> Iterator[Connection]:
        """Without its first page, which only lists the tables, a copy with a new one is read."""
        self._signature()
        with ExitStack() as held:
            try:
                connection = held.enter_context(_opened_leniently(self.path, self._has_journal()))
                for table in ("heap", "images", "erased"):
                    connection.run(f"SELECT * FROM {table} LIMIT 0")
            except Damaged:
                copy = Database(Path(held.enter_context(tempfile.TemporaryDirectory())))
                shutil.copyfile(self.path, copy.path)
                copy._renew_first_page()
                connection = held.enter_context(_opened_leniently(copy.path, False))
                connection.path = self.path  # for messages
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """For the holder of the gallery's lock. The block begins and commits its transaction."""
        self._reads = 0
        POOL.enter(self.path)
        try:
            POOL.close_idle(self.path)  # so that the journal's files go when the writer closes
            with closing(self._open_to_write()) as connection:
                yield connection
        finally:
            POOL.leave(self.path)

    @contextmanager
    def building(self) -> Iterator[Connection]:
        """A new database, which is nobody's until `publish`. Leaving the block drops the rest."""
        partial = partial_path(self.path)
        partial.unlink(missing_ok=True)
        try:
            with closing(Connection(partial, self._options("rwc"))) as connection:
                connection.set(locking_mode="EXCLUSIVE", page_size=_PAGE_BYTES)
                connection.set(journal_mode="OFF", synchronous="OFF")
                connection.set(secure_delete="ON", cache_size=-_CACHE_KILOBYTES)
                yield connection
        finally:
            partial.unlink(missing_ok=True)

    def publish(self, built: Connection) -> None:
        built.set(journal_mode="WAL" if self._is_local else "DELETE")
        built.close()
        publish(self.path)

    def close(self) -> None:
        POOL.close_idle(self.path)

    def _renew_first_page(self) -> None:
        with self.building() as empty:
            create_tables(empty)
            page = bytearray(empty.path.read_bytes()[:_PAGE_BYTES])
        page[_PAGE_COUNT] = bytes(4)  # so that SQLite goes by the file's size
        with self.path.open("r+b") as file:
            file.write(page)

    def _read_once(self, use: Callable[[Connection], Result]) -> Result:
        POOL.enter(self.path)
        connection, is_reusable, started = None, False, time.monotonic()
        try:
            connection = self._connection_to_read()
            connection.run("BEGIN")
            try:
                result = use(connection)
            except NearkinError:
                self._check_unchanged(connection)
                raise
            self._check_unchanged(connection)
            connection.roll_back()
            if time.monotonic() - started > SECONDS_FOR_READERS:  # a writer may have given up
                with suppress(DiskFailure):
                    connection.empty_journal(0)
            self._reads += 1
            is_reusable = self._is_local and self._reads > _READS_BEFORE_KEEPING
            return result
        finally:
            if connection is not None and not is_reusable:
                connection.close()
            POOL.leave(self.path, connection if is_reusable else None)

    def _check_unchanged(self, connection: Connection) -> None:
        if connection.is_immutable and connection.signature != self._signature():
            raise _ChangedMeanwhile

    def _connection_to_read(self) -> Connection:
        signature = self._signature()
        if (idle := POOL.take_idle(self.path)) is not None:
            if idle.signature == signature:
                return idle
            idle.close()  # SQLite would not notice that a backup had taken its file's place
            POOL.close_idle(self.path)
        if not self._has_locks:
            if self._has_journal():
                with writers_lock(self.path.parent):
                    self._open_to_write().close()
        elif (connection := self._open_with_locks()) is not None:
            connection.signature = self._signature()
            return connection
        connection = Connection(self.path, "mode=ro&immutable=1")
        connection.signature = signature
        return connection

    def _open_with_locks(self) -> Connection | None:
        """None if the files that SQLite needs for that cannot be made, as on a full disk."""
        is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        if not (is_writable or self._has_journal() or Path(self._shared_memory).exists()):
            return None
        connection = Connection(self.path, "mode=rw" if is_writable else "mode=ro")
        try:
            connection.set(cache_size=-_CACHE_KILOBYTES)
            if is_writable:
                self._leave_shared_memory(connection, 0)
        except NearkinError as error:
            connection.close()
            if isinstance(error, Damaged) or self._has_journal():
                raise
            return None
        return connection

    def _open_to_write(self) -> Connection:
        self._signature()
        connection = Connection(self.path, self._options("rw"))
        try:
            if not self._has_locks:
                connection.set(locking_mode="EXCLUSIVE", journal_mode="DELETE")
            connection.set(synchronous="EXTRA", fullfsync="ON", secure_delete="ON")
            connection.set(cache_size=-_CACHE_KILOBYTES, wal_autocheckpoint=0)
            self._leave_shared_memory(connection, SECONDS_FOR_READERS)
        except NearkinError:
            connection.close()
            raise
        return connection

    def _options(self, mode: str) -> str:
        return f"mode={mode}" if self._has_locks else f"mode={mode}&vfs=unix-none"

    def _leave_shared_memory(self, connection: Connection, patience: float) -> None:
        """For good, as the machine that shares the folder out takes it for a local one."""
        if not self._is_local and connection.writes_ahead:
            try:
                connection.run("PRAGMA journal_mode = DELETE", patience=patience)
            except DiskFailure as error:
                raise DiskFailure(
                    f"{error} Its first use over a network needs it alone for a moment. Stop any "
                    "server that has it open, and try again."
                ) from error

    def _signature(self) -> tuple[int, ...]:
        try:
            file = self.path.stat()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Damaged(
                f"{self.path} is missing, and no other file holds the gallery's images.",
                "Put it back, or restore a backup.",
            ) from error
        try:
            shared = os.stat(self._shared_memory).st_ino  # noqa: PTH116 (on every query's path)
        except FileNotFoundError:
            shared = 0
        return file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns, shared

    def _has_journal(self) -> bool:
        for suffix in ("-wal", "-journal"):
            with suppress(FileNotFoundError):
                if Path(f"{self.path}{suffix}").stat().st_size:
                    return True
        return False

    @cached_property
    def _has_locks(self) -> bool:
        return has_system_locks(self.path.parent)

    @cached_property
    def _is_local(self) -> bool:
        return self._has_locks and not is_on_network(self.path)


@contextmanager
def _opened_leniently(path: Path, has_journal: bool) -> Iterator[Connection]:
    with closing(Connection(path, "mode=ro" if has_journal else "mode=ro&immutable=1")) as opened:
        opened.set(writable_schema="ON")  # or a file that was cut short is refused altogether
        opened.run("BEGIN")
        yield opened


class _ChangedMeanwhile(Exception):
    pass


def is_on_network(path: Path) -> bool:
    import psutil  # slow to import

    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    if not mounts:
        return path.drive.startswith("\\\\")
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    return mount.fstype.startswith(_NETWORK_FILE_SYSTEMS) or "remote" in mount.opts.split(",")
