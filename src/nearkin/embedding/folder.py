"""The folder that `embed` writes: vectors, their records, and a manifest."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.readers.stored import read_items, read_some_items, root_text
from nearkin.data.readers.tables import write_items
from nearkin.data.skipped import SKIPPED_FILE, write_skipped
from nearkin.distributed.messages import failing_together, on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.encoder import Vectors
from nearkin.errors import InputError, require
from nearkin.files import check_format_version, read_json, replacing, write_json
from nearkin.kernels.spans import spans
from nearkin.models.agreement import Agreement
from nearkin.outputs import FolderKind, building
from nearkin.progress import log
from nearkin.records import as_dict, optional

FORMAT, FORMAT_VERSION = "nearkin-embeddings", 1

MANIFEST_FILE = "manifest.json"
_VECTORS_FILE = "embeddings.npy"
_ITEMS_FILE = "items.csv"
DETAILS_FILE = "details.safetensors"
GALLERY_FILE = "gallery.csv"  # of an exported gallery: each row's id there, and its other columns
_FILES = (_VECTORS_FILE, _ITEMS_FILE, DETAILS_FILE, GALLERY_FILE, SKIPPED_FILE)
_FOLDER = FolderKind("an embed folder", FORMAT, MANIFEST_FILE, _FILES)
_ROWS_AT_A_TIME = 1 << 14
_UNIT_TOLERANCE = 0.02  # of the squared length; enough for rows that were saved in half precision
_AGAIN = "Run `nearkin embed` again."


@dataclass(frozen=True)
class EmbedManifest:
    """`agreement` is that of a model which only imitates the one that gave the space its id."""

    format: str
    format_version: int
    space_id: str
    dim: int
    root: str | None
    count: int
    skipped: int
    agreement: Agreement | None = optional()
    details: object = optional()


@dataclass(frozen=True)
class EmbedFolder:
    """One that is open. `vectors` is a memory map."""

    path: Path
    vectors: Vectors
    manifest: dict[str, Any]

    @property
    def space_id(self) -> str:
        require(
            isinstance(self.manifest.get("space_id"), str),
            f"{self.path / MANIFEST_FILE} has no space_id, so its model is unknown. {_AGAIN}",
        )
        return str(self.manifest["space_id"])

    @property
    def agreement(self) -> Agreement | None:
        return self.manifest.get("agreement")

    @cached_property
    def catalog(self) -> Catalog:
        catalog = read_items(self.path / _ITEMS_FILE, self.manifest.get("root"))
        require(
            len(catalog) == len(self.vectors),
            f"{self.path} has {len(self.vectors)} vectors but {len(catalog)} items. {_AGAIN}",
        )
        return catalog

    def records_of(self, rows: Indices) -> Catalog:
        """Without reading the others, where that is possible."""
        root, total = self.manifest.get("root"), len(self.vectors)
        some = read_some_items(self.path / _ITEMS_FILE, root, rows, total)
        return some or self.catalog.take(rows)


def is_embed_folder(folder: Path) -> bool:
    """Whether `embed` wrote this folder."""
    return _FOLDER.is_at(folder)


def write_embed_folder(
    folder: Path,
    catalog: Catalog,
    batches: Iterable[Vectors],
    dim: int,
    space_id: str,
    add_details: Callable[[Path, Catalog, Vectors], object] | None = None,
    agreement: Agreement | None = None,
    add_files: Callable[[Path], None] | None = None,
) -> EmbedManifest:
    """Write on all ranks together, each giving its own rows' vectors.

    All ranks call `add_details` with the file to write, the readable images and their vectors; it
    returns the manifest's entry. The first rank calls `add_files` with the new folder.
    """

    def begin() -> tuple[Path, int]:
        new = held.enter_context(building(folder, _FOLDER))
        with (new / _VECTORS_FILE).open("wb") as file:
            _write_header(file, len(catalog), dim)
            return new, file.tell()

    def finish() -> None:
        if len(readable) < len(catalog):
            _keep_rows(new / _VECTORS_FILE, readable)
        write_skipped(new, [catalog.skipped])
        write_items(new / _ITEMS_FILE, catalog, readable)
        if add_files is not None:
            add_files(new)
        write_json(new / _FOLDER.marker, as_dict(manifest))
        earlier = read_json(folder / _FOLDER.marker) if is_embed_folder(folder) else {}
        held.close()
        if "count" in earlier:
            source = earlier.get("root") or "a data set"
            log.warning(f"Replaced the {earlier['count']:,} vectors of {source} in {folder}.")

    with ExitStack() as held:
        new, header_bytes = on_leader(begin)
        # Plain writes: mapped pages that machines share would overwrite each other, and on a full
        # disk a mapped write kills the process.
        with failing_together(), (new / _VECTORS_FILE).open("r+b") as file:
            file.seek(header_bytes + own_rows(len(catalog)).start * dim * 4)
            file.writelines(batch.tobytes() for batch in batches)
        readable = catalog.readable_rows()
        details = None
        if add_details is not None:
            vectors = np.load(new / _VECTORS_FILE, mmap_mode="r")[readable]
            details = add_details(new / DETAILS_FILE, catalog.take(readable), vectors)
        manifest = EmbedManifest(
            FORMAT,
            FORMAT_VERSION,
            space_id,
            dim,
            root=root_text(catalog),
            count=len(readable),
            skipped=len(catalog) - len(readable),
            agreement=agreement,
            details=details,
        )
        on_leader(finish)
    return manifest


def _write_header(file: IO[bytes], rows: int, dim: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, dim)}
    np.lib.format.write_array_header_1_0(file, header)


def _keep_rows(path: Path, rows: NDArray[np.int64]) -> None:
    with replacing(path) as trimmed, trimmed.open("wb") as file:
        every = np.load(path, mmap_mode="r")
        _write_header(file, len(rows), every.shape[1])
        for span in spans(len(rows), _ROWS_AT_A_TIME):
            file.write(every[rows[span]].tobytes())
        del every  # Windows cannot replace a file that is mapped


def read_embed_folder(folder: Path) -> EmbedFolder:
    """It checks the vectors. Their records are read when they are asked for."""
    require(is_embed_folder(folder), f"{folder} is not a folder that `nearkin embed` wrote.")
    manifest = read_json(folder / _FOLDER.marker)
    require(not manifest.get("incomplete"), f"{folder} was not finished. {_AGAIN}")
    check_format_version(folder, manifest.get("format_version"), FORMAT_VERSION)
    path = folder / _VECTORS_FILE
    try:
        vectors = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}. {_AGAIN}") from error
    require(
        vectors.ndim == 2 and vectors.size and vectors.dtype.kind == "f",
        f"{path} holds {vectors.dtype} of shape {vectors.shape}, not vectors. {_AGAIN}",
    )
    vectors = vectors.astype(np.float32, copy=False)
    _check_unit_rows(path, vectors)
    return EmbedFolder(folder, vectors, manifest)


def _check_unit_rows(path: Path, vectors: Vectors) -> None:
    for span in spans(len(vectors), _ROWS_AT_A_TIME):
        with np.errstate(all="ignore"):
            squares = np.vecdot(vectors[span], vectors[span])
        wrong = np.flatnonzero(~(np.abs(squares - 1) < _UNIT_TOLERANCE))
        if len(wrong):
            raise InputError(
                f"{path} is damaged: row {span.start + wrong[0]:,} is not a unit vector. {_AGAIN}"
            )
