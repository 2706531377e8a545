"""A gallery in PostgreSQL behind the seam: its transactions, and what happens when they are cut."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from psycopg import errors

from nearkin.errors import InputError, require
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
    Unavailable,
    View,
)
from nearkin.galleries.contents import Contents
from nearkin.galleries.local.backend import LocalBackend
from nearkin.galleries.postgres import files, indexing, schema
from nearkin.galleries.postgres.address import Address
from nearkin.galleries.postgres.change import PostgresChange
from nearkin.galleries.postgres.checking import check_tables, damage_of
from nearkin.galleries.postgres.connecting import Sessions
from nearkin.galleries.postgres.failures import NoGallery
from nearkin.galleries.postgres.schema import Header, HeldModel
from nearkin.galleries.postgres.session import Session
from nearkin.galleries.postgres.view import PostgresView, Surroundings
from nearkin.galleries.transferring import transfer
from nearkin.progress import log

# For how many seconds of an outage each goes on trying to connect.
READING_PATIENCE, WRITING_PATIENCE, DOUBTING_PATIENCE = 4, 15, 60

_QUIET_WAIT_SECONDS = 2
_WIDEST = 16_000  # pgvector stores no wider vectors


class PostgresBackend(Backend):
    """A read is run again if its connection is lost. A change never is."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._primary, self._asked = Sessions.for_changes_and_questions(address)
        self._around = Surroundings()
        self._own_commit = 0  # the last; a replica that lacks it is not asked
        self._may_index = True

    def exists(self) -> bool:
        try:
            self.open()
        except NoGallery:
            return False
        return True

    def check_is_free(self) -> None:
        if self._primary.use(schema.tables_of, READING_PATIENCE):
            raise self._taken()

    def open(self) -> Self:
        """Damage shows at the first use, so that a damaged gallery can be checked."""
        with suppress(Damaged):
            self.read(lambda view: None)
        return self

    def create(self, model: StoredModel, file: Path, contents: Contents | None = None) -> Self:
        """In one transaction with the tables, so that a failure leaves nothing behind."""
        require(model.dim <= _WIDEST, f"pgvector stores vectors up to {_WIDEST:,} wide.")
        with self._primary.begun(schema.tables_of, WRITING_PATIENCE) as (session, tables):
            if tables:
                raise self._taken()
            try:
                schema.begin_creating(session)
            except Unavailable as error:  # another writer may have come first
                taken = errors.UniqueViolation | errors.DuplicateSchema | errors.DuplicateTable
                raise self._taken() if isinstance(error.__cause__, taken) else error from None
            change = PostgresChange(session, Header(State(model, 0, "")), {}, self._around)
            change.stage(model, file)
            if contents:
                contents.fill(change)
            change.finish("convert" if contents else "create")
            check_tables(change)
            self._commit(change)
        return self

    def read(self, use: Callable[[View], Result]) -> Result:
        return self._read(use)

    @contextmanager
    def change(self, kind: ChangeKind) -> Iterator[Change]:
        if kind == "upgrade":  # so that the new model has its index from the moment of the switch
            view = self._read(lambda view: view)
            self._index(view, [view.header.models[model.name] for model in view.staged_models()])
        with self._primary.begun(self._take_turn, WRITING_PATIENCE) as (session, head):
            change = PostgresChange(session, *head, self._around)
            try:
                yield change
                if not (is_empty := change.is_empty):
                    change.finish(kind)
            except Unavailable as error:
                if session.is_lost:
                    raise self._not_made() from error
                raise
            if is_empty:  # committing waits until a synchronous replica has all that it saw
                session.script("COMMIT")
            else:
                self._commit(change)
        if kind not in ("queue", "reindex"):
            self._index(change, [change.header.current])

    def cache(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        def is_still_true(session: Session, now: State) -> bool:
            passed = "SELECT FROM history WHERE change = $1 AND token = $2"
            has_passed = session.run(passed, state.change, state.token)
            return bool(has_passed) and now.erasures == state.erasures

        with suppress(OSError, Unavailable), tempfile.TemporaryDirectory() as folder:
            write(file := Path(folder, name))
            with self._primary.begun(schema.begin_writing_if_free, 0) as (session, (header, _)):
                if is_still_true(session, header.state):
                    files.upload(session, name, file, is_cache=True)
                    # A reader is waiting, and must not also wait for a replica.
                    session.script("SET LOCAL synchronous_commit = off; COMMIT")

    def reindex(self) -> None:
        self._build([self._read(lambda view: view.header.current)], anew=True)

    def check(self) -> list[Damage]:
        try:
            return self._read(lambda view: list(damage_of(view)))
        except Damaged as error:
            return [Damage(self.address.schema, error.problem, error.advice)]

    def copy_to(self, folder: Path) -> None:
        self._read(check_tables)
        transfer(self, partial(LocalBackend.filled, folder))

    def salvage_to(self, folder: Path) -> list[Loss]:
        """Only PostgreSQL's own tools can read around damage, so this is a plain copy."""
        self.copy_to(folder)
        return []

    def close(self) -> None:
        self._primary.close()
        self._asked.close()
        self._around.downloads.clear()

    def _read(self, use: Callable[[PostgresView], Result]) -> Result:
        def read(session: Session, least_commits: int = 0) -> Result:
            view = PostgresView(session, *schema.begin_reading(session), self._around)
            if view.header.commits < least_commits:
                raise _Behind
            result = use(view)
            session.end_reading()
            return result

        if self._asked is not self._primary:
            with suppress(_Behind, NoGallery):
                caught_up = partial(read, least_commits=self._own_commit)
                return self._asked.use(caught_up, READING_PATIENCE)
        return self._primary.use(read, READING_PATIENCE)

    def _take_turn(self, session: Session) -> schema.Head:
        waiting = f"Waiting for another change to {self.address}."
        notice = threading.Timer(_QUIET_WAIT_SECONDS, log.info, [waiting])
        notice.start()
        try:
            return schema.begin_writing(session)
        finally:
            notice.cancel()

    def _commit(self, change: PostgresChange) -> None:
        """If the answer is lost, the primary of that moment says whether it has the change."""
        try:
            change.session.script("COMMIT")
        except Unavailable as error:
            if not change.session.is_lost:
                raise
            if not self._has_receipt(change):
                raise self._not_made() from error
        self._own_commit = change.header.commits

    def _has_receipt(self, change: PostgresChange) -> bool:
        """As a writer: that waits until the lost one has ended, and for a synchronous replica."""

        def look(session: Session) -> bool:
            schema.begin_writing(session)
            kept = "SELECT FROM receipts WHERE commit = $1 AND token = $2"
            found = session.run(kept, change.header.commits, change.receipt)
            session.script("COMMIT")
            return bool(found)

        self._primary.close()
        try:
            return self._primary.use(look, DOUBTING_PATIENCE)
        except Unavailable as error:
            raise Unavailable(
                "The connection was lost as the change was committed, so nearkin cannot tell "
                f"whether it was made. Look at `nearkin gallery history` first. {error}"
            ) from None

    def _index(self, view: PostgresView, models: list[HeldModel]) -> None:
        """Those that are due. A failure costs only speed, and must not pass for a change's."""
        due = [held for held in models if indexing.is_due(view.header, view.indexes, held)]
        try:
            if self._may_index and (due or indexing.has_leftovers(view.header, view.indexes)):
                self._build(due)
        except Unavailable as error:
            self._may_index = not isinstance(error.__cause__, errors.InsufficientPrivilege)
            log.warning(
                "Searches are slower until the owner of the tables runs `nearkin gallery reindex`. "
                f"Nothing is lost. {error}"
            )

    def _build(self, models: Iterable[HeldModel], anew: bool = False) -> None:
        with self._primary.begun(schema.tables_of, WRITING_PATIENCE) as (session, _):
            try:
                indexing.build(session, models, anew)
            finally:
                session.close()

    def _taken(self) -> InputError:
        return InputError(f"{self.address} is a gallery already. Open it, or give another name.")

    def _not_made(self) -> Unavailable:
        return Unavailable(
            f"The connection to {self.address} was lost, and the change was not made. Try again."
        )


class _Behind(Exception):
    """A replica lacks a change that this process has made."""
