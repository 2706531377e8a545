"""The columns of an enrolled image, as Arrow holds them."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nearkin.data.catalog import Record

Vectors = NDArray[np.float32]
Integers = NDArray[np.int64]

REMOVED = -1  # the id of a row that only keeps its place

# `identity` is `identity_of(label)`. A path starts at its `root`. `digest` tells images apart.
RECORDS = pa.schema(
    [
        ("id", pa.int64()),
        ("identity", pa.int64()),
        *((name, pa.large_string()) for name in (*Record._fields, "root", "digest")),
    ]
)


def row_schema(dim: int) -> pa.Schema:
    """`original` is the whole file of an image that has no path to find it by."""
    return pa.schema(
        [
            *RECORDS,
            ("vector", pa.list_(pa.float32(), dim)),
            ("thumbnail", pa.large_binary()),
            ("original", pa.large_binary()),
        ]
    )


def identity_of(label: str) -> int:
    """A number for a label that needs no list of all labels."""
    digest = hashlib.blake2b(label.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def make_rows(vectors: Vectors, columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    """Rows without ids yet. Columns that are not given are empty."""
    count, dim = vectors.shape
    schema = row_schema(dim)
    given = {
        **columns,
        "id": np.full(count, REMOVED),
        "identity": list(map(identity_of, columns["label"])),
        "vector": as_lists(vectors),
    }
    for column in schema:
        if column.name not in given:
            empty = "" if column.name in RECORDS.names else None
            given[column.name] = pa.repeat(pa.scalar(empty, column.type), count)
    return pa.table(given, schema)


def with_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    place = rows.schema.get_field_index(name)
    return rows.set_column(place, name, pa.array(values, rows.schema.field(name).type))


def with_vectors(rows: pa.Table, vectors: Vectors) -> pa.Table:
    """The new vectors may have another width."""
    return rows.set_column(rows.schema.get_field_index("vector"), "vector", as_lists(vectors))


def as_array(numbers: pa.Array) -> NDArray[Any]:
    """Unlike `to_numpy`, it does not wait for pandas to be imported."""
    return np.from_dlpack(numbers)


def vectors_of(rows: pa.Table) -> Vectors:
    column = rows["vector"].combine_chunks()
    return as_array(column.flatten()).reshape(len(rows), column.type.list_size)


def numbers_of(rows: pa.Table, name: str) -> Integers:
    chunks = [as_array(chunk) for chunk in rows[name].chunks if len(chunk)]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.empty(0, np.int64), *chunks])


def write_rows(path: Path, rows: pa.Table) -> None:
    with path.open("wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows.combine_chunks())


def map_rows(path: Path) -> pa.Table:
    """Nothing is read until it is used."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def as_lists(vectors: Vectors) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
