"""Parquet files. Only the columns in use are read."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from nearkin.data.images.decoding import starts_like_an_image
from nearkin.data.readers.tables.cells import as_text, class_name
from nearkin.data.readers.tables.headers import CORE_FIELDS, Header, Rows
from nearkin.data.storage.retries import is_passing
from nearkin.errors import InputError, require
from nearkin.installation import explaining_missing_packages

_ALWAYS_UNPACKED_BYTES = 10**8
_MOST_EXPANSION = 1000
_USUAL_EXPANSION = 100
_BYTES_PER_VALUE = 16


class ParquetFile:
    """Refuses to unpack to far more than any table of its size would."""

    def __init__(self, file: IO[bytes], table: str) -> None:
        from pyarrow import parquet  # slow to import

        self._table = table
        self._limit = _ALWAYS_UNPACKED_BYTES + _MOST_EXPANSION * file.seek(0, os.SEEK_END)
        self._file = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        self.schema = self._file.schema_arrow
        metadata = self._file.metadata
        self.groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]

    def batches(
        self, columns: Sequence[str], rows: int, groups: Sequence[int] | None = None
    ) -> Iterator[Any]:
        """Of at most so many rows, from some row groups or from all."""
        groups = range(len(self.groups)) if groups is None else groups
        chunks = [chunk for number in groups for chunk in self._chunks(number, columns)]
        self._check(sum(_BYTES_PER_VALUE * chunk.num_values for chunk in chunks))
        self._check(sum(chunk.total_uncompressed_size for chunk in chunks))
        for chunk in chunks:  # every row may repeat a cell that fills the whole chunk
            if chunk.total_uncompressed_size > _USUAL_EXPANSION * chunk.total_compressed_size:
                rows = max(1, min(rows, _ALWAYS_UNPACKED_BYTES // chunk.total_uncompressed_size))
        unpacked = 0
        for batch in self._file.iter_batches(rows, list(groups), list(columns), use_threads=False):
            unpacked += batch.nbytes
            self._check(unpacked)
            yield batch

    def image_columns(self) -> list[str]:
        """The columns of image files: plain bytes, or Hugging Face's {bytes, path}."""
        return [field.name for field in self.schema if self._holds_images(field)]

    def class_names(self, column: str) -> list[str] | None:
        """What the numbers in a column stand for, as Hugging Face stores it."""
        with suppress(KeyError, TypeError, ValueError):
            features = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"]
            return list(map(str, features[column]["names"]))
        return None

    def _holds_images(self, field: Any) -> bool:
        from pyarrow import types

        if types.is_struct(field.type):
            return bool(field.type.get_field_index("bytes") >= 0)
        if not (types.is_binary(field.type) or types.is_large_binary(field.type)):
            return False
        first = next(self.batches([field.name], 8), None)
        cells = [] if first is None else first[0].to_pylist()
        return any(starts_like_an_image(cell or b"") for cell in cells)

    def _chunks(self, number: int, columns: Sequence[str]) -> Iterator[Any]:
        group = self.groups[number]
        for chunk in map(group.column, range(group.num_columns)):
            if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns):
                yield chunk

    def _check(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > self._limit:
            raise InputError(
                f"{self._table} unpacks to over the limit of 100 MB plus {_MOST_EXPANSION:,} times "
                "its size. If it is a table of images, save it without compression or as CSV."
            )


@contextmanager
def open_parquet(file: IO[bytes], table: str) -> Iterator[ParquetFile]:
    with explaining_missing_packages():
        import pyarrow  # slow to import

    try:
        yield ParquetFile(file, table)
    except (pyarrow.ArrowException, UnicodeError, OverflowError, OSError) as error:
        if is_passing(error):
            raise
        raise InputError(f"{table} is not a whole Parquet file: {error}") from error


def parquet_rows(file: IO[bytes], header: Header) -> Rows:
    with open_parquet(file, header.table) as parquet:
        header.adopt(parquet.schema.names)
        yield from adopted_rows(parquet, header)


def adopted_rows(parquet: ParquetFile, header: Header, unread: int | None = None) -> Rows:
    """The rows for a header that has been adopted. The column at `unread` stays empty."""
    from pyarrow import types

    kinds = parquet.schema.types
    for field, at in header.places.items():
        require(
            field not in CORE_FIELDS or at == unread or not types.is_nested(kinds[at]),
            f"The column {header.cells[at]} of {header.table} holds {kinds[at]}. Give one path or "
            "name a row.",
        )
    bits = (at for at in header.class_columns() if types.is_primitive(kinds[at]))
    places = (*header.used(), *bits, *header.other_columns())
    wanted = {at: header.cells[at] for at in places if at != unread}
    class_names = {name: parquet.class_names(name) for name in wanted.values()}
    number = 0
    for batch in parquet.batches(list(wanted.values()), 1024):
        columns = [[""] * len(batch)] * len(header.cells)
        for at, name in wanted.items():
            columns[at] = _texts(batch[name].to_pylist(), class_names[name])
        for row in zip(*columns, strict=True):
            number += 1
            yield number, list(row)


def _texts(values: list[Any], class_names: list[str] | None) -> list[str]:
    if class_names is None:
        return list(map(as_text, values))
    return [class_name(value, class_names) for value in values]
