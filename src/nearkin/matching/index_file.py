"""A `DetailIndex` as one safetensors file."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nearkin.errors import InputError, require
from nearkin.files import check_format_version
from nearkin.matching.codebook import CODE_WIDTH, Codebook
from nearkin.matching.features import DESCRIPTOR_WIDTH
from nearkin.matching.filters import Floats
from nearkin.matching.index import CODE_SCALE, DetailIndex
from nearkin.matching.lists import InvertedLists

# The signatures and the checksum are optional, so readers that know neither can open it too.
FORMAT, FORMAT_VERSION = "nearkin-details", 1

_SIGNED_AT_A_TIME = 1 << 14

Tables = Mapping[str, NDArray[Any]]


def save_index(path: Path, index: DetailIndex, notes: str = "") -> None:
    """Write in place. The caller sees to it that no reader finds half a file."""
    tables = {
        "mean": index.codebook.mean,
        "projection": index.codebook.projection,
        "regions": index.codebook.regions,
        "region_starts": index.codebook.cells.starts,
        "cells": index.codebook.cells.table,
        "cell_starts": index.codes.starts,
        "codes": index.codes.table,
        "signatures": index.signatures,
        "owners": index.owners,
        "points": index.points,
    }
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "images": str(index.images),
        "notes": notes,
        "crc32": _checksum(tables, notes),
    }
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        save_file(tables, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual_mode)  # safetensors lets only the owner read


def load_index(path: Path) -> DetailIndex:
    """What `save_index` wrote, checked."""
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            require(metadata.get("format") == FORMAT, f"{path} is not an index of details.")
            check_format_version(path, int(metadata["format_version"]), FORMAT_VERSION)
            tables = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum = _checksum(tables, metadata.get("notes", ""))
        require(
            metadata.get("crc32", checksum) == checksum,
            f"{path} is damaged: it fails its checksum.",
        )
        images = int(metadata["images"])
        cells = InvertedLists(tables["cells"], tables["region_starts"])
        codebook = Codebook(tables["mean"], tables["projection"], tables["regions"], cells)
        codes = InvertedLists(tables["codes"], tables["cell_starts"])
        is_whole = _is_consistent(images, codebook, codes, tables)
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    require(is_whole, f"{path} is damaged: its tables do not fit together.")
    signatures = tables["signatures"] if "signatures" in tables else _signed(codebook, codes)
    return DetailIndex(images, codebook, codes, signatures, tables["owners"], tables["points"])


def read_notes(path: Path) -> str:
    """Those given to `save_index`, from a file that `load_index` accepts."""
    with safe_open(path, "np") as file:
        return str(file.metadata().get("notes", ""))


def _checksum(tables: Tables, notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(tables):
        checksum = zlib.crc32(tables[name].ravel().data, checksum)
    return f"{checksum:08x}"


def _signed(codebook: Codebook, codes: InvertedLists) -> NDArray[np.uint64]:
    cells = codes.cell_of_rows
    signatures = np.empty(len(cells), np.uint64)
    for start in range(0, len(cells), _SIGNED_AT_A_TIME):
        part = slice(start, start + _SIGNED_AT_A_TIME)
        signatures[part] = codebook.sign(codes.table[part] / np.float32(CODE_SCALE), cells[part])
    return signatures


def _is_consistent(images: int, codebook: Codebook, codes: InvertedLists, tables: Tables) -> bool:
    owners = tables["owners"]
    return (
        codebook.mean.shape == (DESCRIPTOR_WIDTH,)
        and codebook.projection.shape == (DESCRIPTOR_WIDTH, CODE_WIDTH)
        and codes.table.shape == (owners.size, CODE_WIDTH)
        and tables["points"].shape == (owners.size, 2)
        and _divides(codebook.cells, codebook.regions)
        and _divides(codes, codebook.cells.table)
        and bool(np.all((owners >= 0) & (owners < images)))
    )


def _divides(lists: InvertedLists, centers: Floats) -> bool:
    """Whether the lists give each row to one of the centres."""
    starts = lists.starts
    return (
        centers.shape[1:] == (CODE_WIDTH,)
        and starts.shape == (len(centers) + 1,)
        and starts[[0, -1]].tolist() == [0, len(lists.table)]
        and bool(np.all(np.diff(starts) >= 0))
    )
