"""One connection: running statements, and passing arrays and vectors in binary."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.adapt import Dumper
from psycopg.pq import Format, TransactionStatus

from nearkin.galleries.backend import Integers, Vectors
from nearkin.galleries.postgres.address import Address
from nearkin.galleries.postgres.failures import explained, no_pgvector

Row = Any  # a tuple, as long as the statement says

_OLDEST_PGVECTOR = [0, 7]  # the first with `halfvec`
_BIGINT = psycopg.postgres.types["int8"].oid
_ELEMENT = np.dtype([("length", ">i4"), ("value", ">i8")])


class Session:
    """Statements name their values $1, $2 and so on. Threads may share it.

    Attributes:
        is_worth_repeating: whether its last failure was one that another try may not meet.
    """

    def __init__(self, address: Address, connection: psycopg.Connection[Row]) -> None:
        self.address = address
        self.rows_written = 0
        self.is_worth_repeating = False
        self._connection = connection
        connection.adapters.register_dumper(np.ndarray, _ArrayDumper)

    @cached_property
    def pgvector(self) -> str:
        """The quoted schema of that extension, which its types and operators are named by."""
        found = self.script(
            "SELECT extnamespace::regnamespace::text, extversion FROM pg_extension "
            "WHERE extname = 'vector'"
        )
        if not found:
            raise no_pgvector(self.address, "the database does not have it")
        ((schema, version),) = found
        if list(map(int, re.findall(r"\d+", version))) < _OLDEST_PGVECTOR:
            raise no_pgvector(self.address, f"the database has version {version}")
        return str(schema)

    @property
    def is_lost(self) -> bool:
        return self._connection.closed

    @property
    def is_idle(self) -> bool:
        return self._connection.pgconn.transaction_status == TransactionStatus.IDLE

    def run(self, statement: str, *values: object) -> list[Row]:
        """An array of integers is a bigint[], and one of floats a vector."""
        with self._explaining():
            cursor = self._connection.execute(statement, values, binary=True)
            if not statement.startswith("SELECT"):
                self.rows_written += cursor.rowcount
            return cursor.fetchall() if cursor.rownumber is not None else []

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._explaining(), self._connection.cursor() as cursor:
            cursor.executemany(statement, rows)
            self.rows_written += max(0, cursor.rowcount)

    def script(self, statements: str) -> list[Row]:
        """Several without values, in one round trip. Returns the rows of the last."""
        with self._explaining():
            cursor = self._connection.execute(statements, prepare=False).set_result(-1)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def numbers(self, columns: Sequence[str], rest: str, *values: object) -> Integers:
        """`SELECT columns rest` as (rows, columns), sorted by the first.

        They come as one value, which takes a tenth of the time of a row each.
        """
        row = " || ".join(f"int8send({column})" for column in columns)
        ((joined,),) = self.run(f"SELECT string_agg({row}, '') {rest}", *values)
        table = np.frombuffer(joined or b"", ">i8").astype(np.int64).reshape(-1, len(columns))
        return table[table[:, 0].argsort()]

    def keys(self, column: str, rest: str, *values: object) -> Integers:
        """`SELECT column rest`, rising."""
        return self.numbers([column], rest, *values)[:, 0]

    def insert(self, table: str, columns: dict[str, str], rows: Iterable[Sequence[object]]) -> None:
        """`columns` has each one's type. A vector is `packed`, and passes as a bytea."""
        statement = f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
        with self._explaining(), self._connection.cursor().copy(statement) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)
                self.rows_written += 1

    def end_reading(self) -> None:
        """Its outcome tells nothing. A rollback would drop psycopg's prepared statements."""
        with suppress(psycopg.Error):
            self._connection.pgconn.exec_(b"COMMIT")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # A replica cancels a reader that is in the way of what it has to replay.
            is_cancelled = (error.sqlstate or "").startswith("40")
            self.is_worth_repeating = self.is_lost or is_cancelled
            raise explained(self.address, error) from error


def packed(vectors: Vectors) -> list[bytes]:
    """In pgvector's binary form: the width, two spare bytes, and big-endian floats."""
    header = struct.pack(">hh", vectors.shape[1], 0)
    return [header + row.tobytes() for row in vectors.astype(">f4")]


def unpacked(contents: Sequence[bytes], dim: int) -> Vectors:
    values = np.frombuffer(b"".join(contents), ">f4").reshape(len(contents), 1 + dim)
    return values[:, 1:].astype(np.float32)


class _ArrayDumper(Dumper):
    """It names no type, so the statement's own counts."""

    format = Format.BINARY

    def dump(self, obj: NDArray[Any]) -> bytes:
        if obj.dtype.kind == "f" and len(obj):
            return packed(obj[None])[0]
        elements = np.empty(len(obj), _ELEMENT)
        elements["length"], elements["value"] = 8, obj
        # One dimension, no nulls, the elements' type, the length, and the first index.
        return struct.pack(">5i", 1, 0, _BIGINT, len(obj), 1) + elements.tobytes()
