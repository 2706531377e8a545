"""PostgreSQL's errors, as messages that name the cause and the mend."""

import psycopg
from psycopg import errors

from nearkin.galleries.backend import Damaged, Unavailable
from nearkin.galleries.postgres.address import Address

# libpq gives a failure to connect no code. In another language these are only waited out.
_LASTING_CAUSES = {
    "password": "Check the user and the password. PGPASSWORD or ~/.pgpass can hold that too.",
    "does not exist": "Create it first, or correct the URL.",
    "pg_hba.conf": "Let this user in from this machine in pg_hba.conf.",
    "permission denied": "Grant the user CONNECT on the database.",
    "invalid ": "Correct the URL.",
}
_USE_THE_PRIMARY = (
    "Changes need the primary, so list it among the URL's hosts. To send questions to a replica, "
    "add target_session_attrs=prefer-standby."
)


class NoGallery(Unavailable):
    """The database has none of that name."""


def is_lasting(error: psycopg.Error) -> bool:
    """Whether a failure to connect is one that no waiting mends."""
    return any(cause in str(error) for cause in _LASTING_CAUSES)


def cannot_connect(address: Address, error: psycopg.Error) -> Unavailable:
    lines = (line for line in str(error).splitlines() if not line.startswith("\t"))  # its hints
    said = " ".join(" ".join(lines).split()).rstrip(".")
    mends = _LASTING_CAUSES | {"standby mode": _USE_THE_PRIMARY}
    usual = "Check the host and the port, and that PostgreSQL runs there."
    mend = next((mend for cause, mend in mends.items() if cause in said), usual)
    return Unavailable(f"Cannot connect to {address}: {said}. {mend}")


def explained(address: Address, error: psycopg.Error) -> Unavailable:
    """Without the error's details, which may quote a whole row."""
    said = (error.diag.message_primary or str(error).partition("\n")[0]).rstrip(".")
    if isinstance(error, errors.InsufficientPrivilege):
        return Unavailable(
            f"The user of {address} has too few rights: {said}. Asking needs USAGE on the schema "
            f'"{address.schema}" and SELECT on its tables. Changing also needs INSERT, UPDATE and '
            "DELETE on them. Indexing needs their owner, and creating needs CREATE on the database."
        )
    if isinstance(error, errors.ReadOnlySqlTransaction):
        return Unavailable(f"{address} is read-only: {said}. {_USE_THE_PRIMARY}")
    if isinstance(error, errors.UndefinedTable | errors.DataCorrupted | errors.IndexCorrupted):
        return damaged(address, said)
    return Unavailable(f"PostgreSQL failed at {address}: {said}.")


def no_gallery(address: Address) -> NoGallery:
    return NoGallery(
        f"{address} is not a gallery. `nearkin gallery add URL DATA --model MODEL` creates one."
    )


def no_pgvector(address: Address, reason: str) -> Unavailable:
    return Unavailable(
        f"{address} needs the extension pgvector, from version 0.7, and {reason}. Install it on "
        "the server, and have a superuser run in that database: CREATE EXTENSION IF NOT EXISTS "
        "vector; ALTER EXTENSION vector UPDATE;"
    )


def damaged(address: Address, problem: str) -> Damaged:
    advice = "Restore the database from a backup, or the gallery from a `gallery copy`."
    return Damaged(f"{address} is damaged: {problem}.", advice)
