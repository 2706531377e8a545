"""Connections to a gallery's database: kept between uses, and made again after a failover.

psycopg's pool would connect on threads of its own. Those do not survive a fork, and turn a wrong
password into a time-out.
"""

import os
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from nearkin.errors import InputError
from nearkin.galleries.backend import Result, Unavailable
from nearkin.galleries.postgres.address import Address
from nearkin.galleries.postgres.failures import cannot_connect, is_lasting
from nearkin.galleries.postgres.session import Session

_MOST_IDLE = 8
_TRIES = 4
_SECONDS_BETWEEN_TRIES = 0.2
_PRIMARY = {"target_session_attrs": "primary"}
# A host that has gone silent is given up within seconds. The URL can override each.
_DEFAULTS = {
    "fallback_application_name": "nearkin",
    "connect_timeout": 3,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 4,
    "tcp_user_timeout": 6000,
}


class Sessions:
    """Threads may share it. A forked process makes its own, and leaves its parent's alone."""

    def __init__(self, address: Address, settings: dict[str, Any]) -> None:
        self.address = address
        self._settings = settings
        self._idle: dict[int, list[Session]] = defaultdict(list)  # by process
        self._may_come_back = "," in settings.get("host", "")
        self._down_since: float | None = None
        weakref.finalize(self, _close, self._idle)

    @classmethod
    def for_changes_and_questions(cls, address: Address) -> tuple["Sessions", "Sessions"]:
        """They are the same, unless the URL asks for another kind of server than the primary."""
        try:
            given = conninfo_to_dict(address.server)
        except psycopg.ProgrammingError as error:
            raise InputError(f"{address} is not a valid URL: {str(error).strip()}.") from None
        settings = _DEFAULTS | _PRIMARY | given | {"client_encoding": "utf8"}
        primary = cls(address, settings | _PRIMARY)
        if settings["target_session_attrs"] in ("primary", "read-write"):
            return primary, primary
        return primary, cls(address, settings)

    def use(self, work: Callable[[Session], Result], patience: float) -> Result:
        """For work that can be run again, as it is if its connection is lost."""
        with self.begun(work, patience) as (_, result):
            return result

    @contextmanager
    def begun(
        self, begin: Callable[[Session], Result], patience: float
    ) -> Iterator[tuple[Session, Result]]:
        """A session on which `begin` has succeeded. What the block does not commit is dropped.

        Args:
            patience: how many seconds into an outage it goes on trying to connect.
        """
        for is_last in [False] * (_TRIES - 1) + [True]:
            with self._one(patience) as session:
                try:
                    result = begin(session)
                except Unavailable:
                    if is_last or not session.is_worth_repeating:
                        raise
                else:
                    yield session, result
                    return

    @contextmanager
    def _one(self, patience: float) -> Iterator[Session]:
        idle = self._idle[os.getpid()]
        try:
            session = idle.pop()
        except IndexError:
            session = self._connect(patience)
        session.is_worth_repeating = False
        try:
            yield session
        finally:
            if not session.is_idle:
                with suppress(Unavailable):
                    session.script("ROLLBACK")
            if session.is_lost:  # the others led to the same server
                self.close()
            elif session.is_idle and len(idle) < _MOST_IDLE:
                idle.append(session)
            else:
                session.close()

    def close(self) -> None:
        _close(self._idle)

    def _connect(self, patience: float) -> Session:
        settings: dict[str, Any] = self._settings | self.address.secrets
        while True:
            try:
                connection = psycopg.connect(
                    autocommit=True,
                    cursor_factory=psycopg.RawCursor,
                    **settings,
                )
            except psycopg.Error as error:
                since = self._down_since = self._down_since or time.monotonic()
                is_overdue = time.monotonic() - since > patience
                if is_overdue or is_lasting(error) or not self._may_come_back:
                    raise cannot_connect(self.address, error) from None
                time.sleep(_SECONDS_BETWEEN_TRIES)
            else:
                self._may_come_back, self._down_since = True, None
                return Session(self.address, connection)


def _close(idle: dict[int, list[Session]]) -> None:
    own = idle[os.getpid()]
    with suppress(IndexError):  # another thread may take one meanwhile
        while True:
            own.pop().close()
