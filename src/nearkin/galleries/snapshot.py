"""A gallery as it was at one moment, and following it as it changes."""

import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from safetensors import SafetensorError

from nearkin.errors import InputError, NearkinError, require
from nearkin.galleries.encoders import Encoder, open_encoder
from nearkin.galleries.index import Index
from nearkin.galleries.manifest import (
    INDEX_FOLDER,
    Manifest,
    parse_manifest,
    read_manifest_text,
)
from nearkin.galleries.segment import Segment
from nearkin.galleries.store import StoreError, open_store

Result = TypeVar("Result")

_STORE_ATTEMPTS = 4


@dataclass(frozen=True)
class Snapshot:
    """`encoder` opens the model when it is first called."""

    folder: Path
    manifest: Manifest
    index: Index
    encoder: Callable[[], Encoder]

    def stored(self, columns: Sequence[str], ids: Sequence[int]) -> dict[int, dict[str, bytes]]:
        """Cells from the table, by id. A row that has been removed since is absent."""
        for attempts_left in reversed(range(_STORE_ATTEMPTS)):
            try:
                parts = open_store(self.folder, self.manifest.table).read(["id", *columns], ids)
                return {row.pop("id"): row for part in parts for row in part.to_pylist()}
            except StoreError:  # a writer may have just merged the files that were being read
                if not attempts_left:
                    raise
        return {}


class Follower:
    """Gives the latest snapshot, and keeps whatever did not change open. Threads may share it."""

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self.folder = folder
        self.device = device
        self._latest: tuple[bytes, Snapshot] | None = None
        self._encoder: tuple[str, Encoder] | None = None
        self._opening = threading.RLock()

    def read(self, use: Callable[[Snapshot], Result]) -> Result:
        """`use` runs again if it fails because a writer has cleared away its snapshot's files."""
        while True:
            text = read_manifest_text(self.folder)
            try:
                return use(self._snapshot(text))
            except (NearkinError, OSError):
                if read_manifest_text(self.folder) == text:
                    raise

    def latest(self) -> Snapshot:
        return self.read(lambda snapshot: snapshot)

    def snapshot_of(self, manifest: Manifest) -> Snapshot:
        """The manifest need not be committed."""
        known = {} if self._latest is None else {s.files: s for s in self._latest[1].index.segments}
        folder = self.folder / INDEX_FOLDER
        try:
            segments = [known.get(f) or Segment(folder, f, manifest.dim) for f in manifest.segments]
        except (OSError, ValueError, KeyError, pa.ArrowException, SafetensorError) as error:
            raise InputError(
                f"The index of {self.folder} is damaged ({error}). Run `nearkin gallery reindex`."
            ) from error
        index = Index(segments, manifest.dim)
        return Snapshot(self.folder, manifest, index, lambda: self._encoder_of(manifest))

    def _snapshot(self, text: bytes) -> Snapshot:
        with self._opening:
            if self._latest is None or self._latest[0] != text:
                self._latest = text, self.snapshot_of(parse_manifest(self.folder, text))
            return self._latest[1]

    def _encoder_of(self, manifest: Manifest) -> Encoder:
        with self._opening:
            if self._encoder is None or self._encoder[0] != manifest.model:
                path = self.folder / manifest.model
                require(
                    path.is_file() and checksum_of(path) == manifest.model_checksum,
                    f"{path} is missing or damaged. Restore it from a backup.",
                )
                self._encoder = manifest.model, open_encoder(path, self.device)
            return self._encoder[1]


def checksum_of(path: Path) -> int:
    return zlib.crc32(path.read_bytes())
