"""A gallery's folder behind the seam."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from nearkin.data.csv_files import drop_rows
from nearkin.data.skipped import SKIPPED_FILE
from nearkin.errors import NearkinError
from nearkin.files import make_folder, remove_partial_files, sync
from nearkin.galleries.backend import (
    Backend,
    Change,
    ChangeKind,
    Damage,
    Damaged,
    Loss,
    Result,
    State,
    StoredModel,
    View,
)
from nearkin.galleries.contents import Contents
from nearkin.galleries.local.caches import Caches
from nearkin.galleries.local.change import SqliteChange
from nearkin.galleries.local.checking import cache_damage, database_damage, folder_damage
from nearkin.galleries.local.connection import Connection, DiskFailure, salvage_advice
from nearkin.galleries.local.database import SECONDS_FOR_READERS, Database
from nearkin.galleries.local.folder import (
    DATABASE_FILE,
    DETECTOR_FILES,
    INDEX_FOLDER,
    LOST_FILE,
    MARKER,
    MISSING_FILE,
    check_is_free,
    check_is_gallery,
    read_marker,
    write_marker,
    writers_lock,
)
from nearkin.galleries.local.header import read_either_header, read_header
from nearkin.galleries.local.index import CellIndex
from nearkin.galleries.local.packing import pack_if_wasteful
from nearkin.galleries.local.salvaging import Salvage
from nearkin.galleries.local.version_1 import files as version_1
from nearkin.galleries.local.view import SqliteView, Surroundings
from nearkin.installation import explaining_missing_packages
from nearkin.progress import log

if TYPE_CHECKING:
    from nearkin.galleries.local.version_1.gallery import OldGallery

_BEYOND_SALVAGE = (
    "Nothing can be read without that part. Only a backup, or SQLite's own `.recover`, can help. "
    "Keep this folder as it is."
)


class LocalBackend(Backend):
    """A folder of version 1 is read as it is, and converted by its first change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._database = Database(folder)
        self._caches = Caches(self.folder)
        self._index = CellIndex(self.folder / INDEX_FOLDER)
        self._around = Surroundings(self._database, self._index, self._caches)

    @classmethod
    def open(cls, folder: Path) -> "LocalBackend":
        """Damage shows at the first use, so that a damaged gallery can be checked and salvaged."""
        check_is_gallery(folder)
        return cls(folder)

    @classmethod
    def create(cls, folder: Path, model: StoredModel, file: Path) -> "LocalBackend":
        backend = cls(folder)
        with backend._creating() as connection:
            SqliteChange.first(connection, model, file, backend._around).commit("create")
        return backend

    @classmethod
    def filled(cls, folder: Path, contents: Contents) -> "LocalBackend":
        backend = cls(folder)
        with backend._creating() as connection:
            backend._filled(connection, contents)
        return backend

    def read(self, use: Callable[[View], Result]) -> Result:
        while version_1.is_unconverted(self.folder):
            with suppress(version_1.Replaced):
                return self._old.read(use)
        return self._read(use)

    @contextmanager
    def change(self, kind: ChangeKind) -> Iterator[Change]:
        with self._as_it_was_on_failure(), writers_lock(self.folder):
            remove_partial_files(self.folder)
            is_old = version_1.is_unconverted(self.folder)
            with self._converting(kind) if is_old else self._changing(kind) as change:
                yield change
            if self._database.path.exists() and (is_old or kind != "queue"):
                with self._holding_on_failure("what it replaced stays until the next change"):
                    self._tidy(updates_index=kind != "reindex")  # which builds it anew next

    def cache(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        def is_still_true(view: SqliteView) -> bool:
            has_passed = view.has_passed(state.change, state.token)
            return has_passed and view.state.erasures == state.erasures

        with suppress(OSError), writers_lock(self.folder, wait=False):
            if version_1.is_unconverted(self.folder):
                self._old.cache(name, state, write)
            elif self._read(is_still_true):
                self._caches.store(name, state, write)

    def reindex(self) -> None:
        with self._as_it_was_on_failure(), writers_lock(self.folder):
            self._read(lambda view: self._index.rebuild(view.source()))
            self._read(self._mend_caches)

    def check(self) -> list[Damage]:
        if version_1.is_unconverted(self.folder):
            return self._old.damage()

        def examine(view: SqliteView) -> list[Damage]:
            return database_damage(view) or cache_damage(view, self._around)

        try:
            found = self._read(examine)
        except Damaged as error:
            found = [Damage(DATABASE_FILE, error.problem, error.advice)]
        return found + folder_damage(self.folder)

    def copy_to(self, folder: Path) -> None:
        if version_1.is_unconverted(self.folder) and version_1.copy_files(self.folder, folder):
            return
        copy = LocalBackend(folder)
        with copy._creating() as connection:

            def copy_pages(view: SqliteView) -> tuple[State, list[Path | None]]:
                view.connection.copy_to(connection)
                return view.state, list(map(view.cached, self._caches.names()))

            state, cached = self._read(copy_pages)
            if found := database_damage(copy._view(connection)):
                raise self._damaged_here(found[0], connection)
        for path in filter(None, cached):
            copy.cache(path.name, state, partial(shutil.copyfile, path))
        if self.read(lambda view: view.state.token) != state.token:
            copy._caches.drop_all()  # they may be of a later state
        copy.close()

    def salvage_to(self, folder: Path) -> list[Loss]:
        losses: list[Loss] = []
        fill = partial(LocalBackend.filled, folder)
        if version_1.is_unconverted(self.folder):
            fill(self._old.contents(losses.append))
            return losses
        try:
            with self._database.opened_despite_damage() as connection:
                view = SqliteView(connection, read_either_header(connection), self._around)
                fill(Salvage(view, losses.append).contents())
        except Damaged as error:
            raise Damaged(error.problem, _BEYOND_SALVAGE) from error
        return losses

    def close(self) -> None:
        self._database.close()
        self._index.close()

    @cached_property
    def _old(self) -> "OldGallery":
        with explaining_missing_packages():
            from nearkin.galleries.local.version_1.gallery import OldGallery  # slow to import

        return OldGallery(self.folder)

    def _read(self, use: Callable[[SqliteView], Result]) -> Result:
        return self._database.read(lambda connection: use(self._view(connection)))

    def _view(self, connection: Connection) -> SqliteView:
        return SqliteView(connection, read_header(connection), self._around)

    @contextmanager
    def _creating(self) -> Iterator[Connection]:
        check_is_free(self.folder)
        make_folder(self.folder)
        try:
            with writers_lock(self.folder), self._database.building() as connection:
                check_is_free(self.folder)
                yield connection
                self._database.publish(connection)
                sync(self.folder.resolve().parent)
                write_marker(self.folder)
                self._read(SqliteView.model_file)
        except (OSError, DiskFailure) as error:
            raise NearkinError(f"Cannot make a gallery in {self.folder}. {error}") from error
        finally:
            self.close()

    def _filled(self, connection: Connection, contents: Contents) -> SqliteChange:
        change = SqliteChange.first(connection, contents.model, contents.model_file, self._around)
        contents.fill(change)
        change.commit("convert")
        if found := database_damage(self._view(connection)):
            raise DiskFailure(f"What was written does not read back: {found[0].problem}")
        return change

    @contextmanager
    def _changing(self, kind: ChangeKind) -> Iterator[Change]:
        with self._database.writing() as connection:
            connection.run("BEGIN IMMEDIATE")
            change = SqliteChange(connection, read_header(connection), self._around)
            yield change
            if change.is_empty:
                return
            self._forget(change)
            change.commit(kind)
            with suppress(DiskFailure):  # it takes room, and only saves some
                pack_if_wasteful(connection)
            journal = f"{DATABASE_FILE}-wal"
            with self._holding_on_failure(f"keep {journal} beside the database until the next one"):
                if not connection.empty_journal(SECONDS_FOR_READERS) and change.erased:
                    log.warning("What was removed stays on the disk until a long reader finishes.")

    @contextmanager
    def _converting(self, kind: ChangeKind) -> Iterator[Change]:
        """The change goes into the new database before that counts, so both happen or neither."""
        with self._database.building() as connection:
            converted = self._filled(connection, self._old.contents())
            change = converted.following()
            yield change
            if change.is_empty and kind != "reindex":
                return
            change.commit(kind)
            if details := version_1.details_file(self.folder):
                self._caches.store(details.name, converted.state, partial(shutil.copyfile, details))
            self._forget(change)
            with version_1.shutting_out_old_releases(self.folder):
                self._database.publish(connection)
        log.info(f"Converted {self.folder} to the present format, which earlier releases refuse.")

    def _forget(self, change: SqliteChange) -> None:
        """Take what it erased out of the files beside the database. Too early loses nothing."""
        if change.outdates_caches:
            self._caches.drop_all()
        if erased := change.erased:
            (self.folder / SKIPPED_FILE).unlink(missing_ok=True)  # its paths may name them
            for listing in (LOST_FILE, MISSING_FILE):
                drop_rows(self.folder / listing, set(map(str, erased)))

    def _tidy(self, updates_index: bool) -> None:
        """Bring the files beside the database into line with it."""

        def follow(view: SqliteView) -> None:
            if not (self.folder / view.state.model.name).exists():
                view.model_file()
            if view.header.previous is not None:
                (self.folder / view.header.previous).unlink(missing_ok=True)
            for file in self.folder.glob(DETECTOR_FILES):
                if file.name != view.state.detector:
                    file.unlink()
            if updates_index:
                self._index.update(view.source())

        version_1.remove_converted_files(self.folder)
        if not version_1.has_files(self.folder) and read_marker(self.folder) != MARKER:
            write_marker(self.folder)
        self._read(follow)
        self._database.close()

    def _mend_caches(self, view: SqliteView) -> None:
        view.model_file()
        for name in self._caches.names():
            if view.cached(name) is None:
                self._caches.drop(name)

    def _damaged_here(self, found: Damage, in_copy: Connection) -> Damaged:
        problem = found.problem.replace(str(in_copy.path), str(self._database.path))
        return Damaged(f"Nothing was copied. {problem}", salvage_advice(self.folder))

    @contextmanager
    def _as_it_was_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DiskFailure) as error:
            raise NearkinError(
                f"Cannot change {self.folder}, which is as it was. {error}"
            ) from error

    @contextmanager
    def _holding_on_failure(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (OSError, NearkinError) as error:
            log.warning(f"The change to {self.folder} holds, but {consequence}. {error}")
