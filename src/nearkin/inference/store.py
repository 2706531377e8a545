"""The folder that `embed` writes: vectors, their records, and a manifest."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.readers.stored import ListedSource
from nearkin.data.readers.tables import write_table, written_records
from nearkin.data.skipped import write_skipped
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.errors import InputError, require
from nearkin.files import (
    check_format_version,
    check_output_folder,
    has_format,
    make_folder,
    partial_path,
    publish,
    replacing,
    write_json,
)
from nearkin.kernels.tiles import spans

FORMAT, FORMAT_VERSION = "nearkin-embeddings", 1
VECTORS_FILE, _ITEMS_FILE, _MANIFEST_FILE = "embeddings.npy", "items.csv", "manifest.json"


class Store(NamedTuple):
    vectors: NDArray[np.float32]  # a memory map
    catalog: Catalog
    space_id: str


def is_store(folder: Path) -> bool:
    """Whether `embed` wrote this folder."""
    return has_format(folder / _MANIFEST_FILE, FORMAT)


def write_store(
    folder: Path, catalog: Catalog, batches: Iterable[NDArray[np.float32]], dim: int, space_id: str
) -> dict[str, Any]:
    """Write on all ranks together, each giving its own rows' vectors. Returns the manifest."""
    building = partial_path(folder / VECTORS_FILE)
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "space_id": space_id,
        "dim": dim,
        "root": catalog.root and str(catalog.root.resolve()),
    }

    def begin() -> int:
        check_output_folder(folder, "an embed folder", is_store(folder))
        make_folder(folder)
        return np.lib.format.open_memmap(building, "w+", np.float32, (len(catalog), dim)).offset

    def finish(rows: NDArray[np.int64]) -> None:
        # Until both files are in place, the manifest must not vouch for an older pair.
        write_json(folder / _MANIFEST_FILE, {**manifest, "incomplete": True})
        if len(rows) < len(catalog):
            _keep_rows(building, rows)
        write_skipped(folder, [catalog.skipped])
        write_table(folder / _ITEMS_FILE, (catalog[row] for row in rows))
        publish(folder / VECTORS_FILE)
        write_json(folder / _MANIFEST_FILE, manifest)

    header_bytes = on_leader(begin)
    try:
        # Plain writes, because mapped pages that two machines share would overwrite each other.
        with failing_together(), building.open("r+b") as file:
            file.seek(header_bytes + own_rows(len(catalog)).start * dim * 4)
            file.writelines(batch.tobytes() for batch in batches)
        readable = catalog.readable_rows()
        manifest |= {"count": len(readable), "skipped": len(catalog) - len(readable)}
        on_leader(lambda: finish(readable))
    finally:
        building.unlink(missing_ok=True)
    return manifest


def _keep_rows(path: Path, rows: NDArray[np.int64]) -> None:
    every = np.load(path, mmap_mode="r")
    with replacing(path) as trimmed:
        kept = np.lib.format.open_memmap(trimmed, "w+", every.dtype, (len(rows), every.shape[1]))
        for span in spans(len(rows), 1 << 16):
            kept[span] = every[rows[span]]
        kept.flush()


def read_vectors(folder: Path) -> tuple[NDArray[np.float32], dict[str, Any]]:
    """The vectors as a memory map, and the manifest."""
    again = "Run `nearkin embed` again."
    require(is_store(folder), f"{folder} is not a folder that `nearkin embed` wrote.")
    manifest = json.loads((folder / _MANIFEST_FILE).read_text(encoding="utf-8"))
    check_format_version(folder, manifest.get("format_version"), FORMAT_VERSION)
    require(not manifest.get("incomplete"), f"{folder} was not finished. {again}")
    try:
        vectors = np.load(folder / VECTORS_FILE, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {folder / VECTORS_FILE}: {error}. {again}") from error
    return vectors, manifest


def read_store(folder: Path) -> Store:
    """The vectors with their records."""
    vectors, manifest = read_vectors(folder)
    try:
        root = manifest["root"] and Path(manifest["root"])
        records = written_records(folder / _ITEMS_FILE)
        catalog = Catalog.of_records(records, partial(ListedSource, root), root)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {folder / _ITEMS_FILE}: {error}.") from error
    require(
        len(catalog) == len(vectors),
        f"{folder} has {len(vectors)} vectors but {len(catalog)} items. Run `nearkin embed` again.",
    )
    return Store(vectors, catalog, manifest["space_id"])
