"""Parquet files. Only the columns in use are read."""

from pathlib import Path

from nearkin.data.readers.tables.headers import Header, Rows, as_text
from nearkin.errors import InputError, require


def parquet_rows(path: Path, header: Header) -> Rows:
    import pyarrow  # slow to import
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            header.adopt(file.schema_arrow.names)
            used = {at: header.cells[at] for at in header.places if at is not None}
            for at, name in used.items():
                require(
                    not pyarrow.types.is_nested(kind := file.schema_arrow.field(at).type),
                    f"The column {name} of {path} holds {kind}. Give one path or name a row.",
                )
            number, row = 0, [""] * len(header.cells)
            for batch in file.iter_batches(columns=list(used.values())):
                for values in zip(
                    *(batch[name].to_pylist() for name in used.values()), strict=True
                ):
                    number += 1
                    for at, value in zip(used, values, strict=True):
                        row[at] = as_text(value)
                    yield number, row.copy()
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file of text and numbers: {error}"
        ) from error
