"""Checking that images can be read, and noticing when data changes but not when it moves."""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import load_pixels_quickly
from nearkin.data.images.sources import Content, version_of
from nearkin.data.skipped import Skipped
from nearkin.data.storage.kept import kept
from nearkin.data.storage.retries import is_passing, retried
from nearkin.distributed.collectives import Shares
from nearkin.distributed.messages import failing_together
from nearkin.distributed.ranks import own_rows
from nearkin.kernels.spans import spans
from nearkin.progress import progress

UNREADABLE = 0

_OPENED_FILES = 50_000  # evenly spread; decoding millions would take an epoch
_HASHED_BYTES = 1 << 16
_FILES_PER_TASK = 64


def sign_files(catalog: Catalog, *, decode: bool) -> NDArray[np.uint32]:
    """For each file, a checksum of its size and, in a spread sample, of its start. Collective.

    With `decode`, a missing file, or a sampled one that does not decode, is skipped and signed
    `UNREADABLE`.
    """
    own = own_rows(len(catalog))
    with failing_together():
        if (version := version_of(catalog.source)) is None:
            local = _sign_rows(catalog, own, decode)
        else:
            local = _kept_signatures(catalog, own, decode, version)
    return Shares(len(own)).gather(torch.from_numpy(local)).numpy().astype(np.uint32)


def _kept_signatures(
    catalog: Catalog, rows: range, decode: bool, version: object
) -> NDArray[np.int64]:
    """Only the files that failed are looked at again."""
    key = version, zlib.crc32(catalog.positions.tobytes()), len(catalog), rows
    aside = replace(catalog, skipped=Skipped(len(catalog)))
    signatures = kept(key, lambda: _sign_rows(aside, rows, decode=True))
    failed = np.flatnonzero(signatures == UNREADABLE)
    signatures[failed] = _sign_rows(catalog, (failed + rows.start).tolist(), decode)
    return signatures


def _sign_rows(catalog: Catalog, rows: Sequence[int], decode: bool) -> NDArray[np.int64]:
    stride = len(catalog) // _OPENED_FILES + 1

    def sign(span: slice) -> list[int]:
        return [_sign(catalog, index, index % stride == 0, decode) for index in rows[span]]

    signatures = np.empty(len(rows), np.int64)
    parts = list(spans(len(rows), _FILES_PER_TASK))
    with (
        closing(prefetched(sign, parts, default_workers())) as signed,
        progress("Checking files", len(rows)) as advance,
    ):
        for span, values in zip(parts, signed, strict=True):
            signatures[span] = values
            advance(len(values))
    return signatures


@retried
def _sign(catalog: Catalog, index: int, opens: bool, decode: bool) -> int:
    image = catalog.image(index)
    try:
        signed = image.size().to_bytes(8, "little")
        if opens:
            signed += _start_of(image.open())
    except (OSError, ValueError, struct.error) as error:
        if is_passing(error):
            raise
        signed = b""
        opens = True
    if decode and opens and not is_readable(catalog, index):
        return UNREADABLE
    return zlib.crc32(signed) or 1


def _start_of(content: Content) -> bytes:
    if isinstance(content, Image.Image):
        return content.tobytes()[:_HASHED_BYTES]
    with content:
        return content.read(_HASHED_BYTES)


def is_readable(catalog: Catalog, index: int) -> bool:
    """Decode an image, and skip it if that fails."""
    try:
        load_pixels_quickly(catalog.image(index), (8, 8))
    except Unreadable as error:
        catalog.skip(index, error.reason)
        return False
    return True


def fingerprint(catalog: Catalog, signatures: NDArray[np.uint32]) -> dict[str, int | str]:
    """Digests under names that can go in a message."""
    summary: dict[str, int | str] = {
        "number of images": len(catalog),
        "number of classes": catalog.num_classes,
        "file names": _digest(path.encode() for path in catalog.paths),
        "file contents": _digest([signatures.astype("<u4").tobytes()]),
    }
    for name in ("labels", "cameras", "domains"):
        summary[name] = _digest_of_column(getattr(catalog, name))
    return summary


def fingerprint_of_details(catalog: Catalog) -> dict[str, int | str]:
    """The digests that runs of the first release lack."""
    boxes = b"" if catalog.boxes is None else catalog.boxes.astype("<f4").tobytes()
    groups = _digest_of_column(catalog.groups) if len(catalog.groups.names) else ""
    return {"groups": groups, "boxes": _digest([boxes]) if boxes else ""}


def _digest_of_column(column: Category) -> str:
    names = _digest(text.encode() for text in column.names)
    return _digest([names.encode(), column.codes.astype("<i4").tobytes()])


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]
