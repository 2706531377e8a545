"""A summary that changes when the data does, and not when its folder moves."""

import hashlib
from collections.abc import Iterable

from nearkin.data.catalog import Catalog
from nearkin.errors import InputError
from nearkin.progress import progress

_HASHED_BYTES = 1 << 28


def fingerprint(catalog: Catalog) -> dict[str, int | str]:
    """Digests under names that can go in a message. Raises if a file is missing.

    It covers every file's size, and the bytes of up to 256 MB of evenly spread files.
    """
    sizes, total_bytes = hashlib.sha256(), 0
    indices = range(len(catalog))
    try:
        with progress("Checking files", len(catalog)) as advance:
            for index in indices:
                size = catalog.file(index).stat().st_size
                sizes.update(size.to_bytes(8, "little"))
                total_bytes += size
                advance()
        hashed = indices[:: total_bytes // _HASHED_BYTES + 1]
        contents = _digest(catalog.file(index).read_bytes() for index in hashed)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Restore the file or take it out of "
            "the data. A table's relative paths start at the table's folder."
        ) from error
    summary: dict[str, int | str] = {
        "number of images": len(catalog),
        "number of classes": catalog.num_classes,
        "file names": _digest(path.encode() for path in catalog.paths),
        "file contents": _digest([sizes.digest(), contents.encode()]),
    }
    for name in ("labels", "cameras", "domains"):
        column = getattr(catalog, name)
        names = _digest(text.encode() for text in column.names)
        summary[name] = _digest([names.encode(), column.codes.astype("<i4").tobytes()])
    return summary


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]
