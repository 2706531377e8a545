"""A `DetailIndex` as one safetensors file, which is mapped into memory and not read whole."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from nearkin.errors import InputError, require
from nearkin.files import check_format_version
from nearkin.matching.codebook import CODE_WIDTH, Codebook
from nearkin.matching.features import DESCRIPTOR_WIDTH
from nearkin.matching.index import DetailIndex
from nearkin.matching.lists import InvertedLists

FORMAT, FORMAT_VERSION = "nearkin-details", 1


def save_index(path: Path, index: DetailIndex, notes: str = "") -> None:
    """Write in place. The caller sees to it that no reader finds half a file."""
    tensors = {
        "mean": index.codebook.mean,
        "projection": index.codebook.projection,
        "regions": index.codebook.regions,
        "region_starts": index.codebook.cells.starts,
        "cells": index.codebook.cells.table,
        "cell_starts": index.codes.starts,
        "codes": index.codes.table,
        "owners": index.owners,
        "points": index.points,
    }
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "images": index.images}
    if notes:
        metadata["notes"] = notes
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        save_file(tensors, path, {name: str(value) for name, value in metadata.items()})
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual_mode)  # safetensors lets only the owner read


def load_index(path: Path) -> DetailIndex:
    """What `save_index` wrote, checked."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            require(metadata.get("format") == FORMAT, f"{path} is not an index of details.")
            check_format_version(path, int(metadata["format_version"]), FORMAT_VERSION)
            read = file.get_tensor
            cells = InvertedLists(read("cells"), read("region_starts"))
            index = DetailIndex(
                images=int(metadata["images"]),
                codebook=Codebook(read("mean"), read("projection"), read("regions"), cells),
                codes=InvertedLists(read("codes"), read("cell_starts")),
                owners=read("owners"),
                points=read("points"),
            )
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    require(_is_consistent(index), f"{path} is damaged: its tables do not fit together.")
    return index


def read_notes(path: Path) -> str:
    """Those given to `save_index`, from a file that `load_index` accepts."""
    with safe_open(path, "pt") as file:
        return str(file.metadata().get("notes", ""))


def _is_consistent(index: DetailIndex) -> bool:
    codebook = index.codebook
    count = index.owners.numel()
    return (
        codebook.mean.shape == (DESCRIPTOR_WIDTH,)
        and codebook.projection.shape == (DESCRIPTOR_WIDTH, CODE_WIDTH)
        and index.codes.table.shape == (count, CODE_WIDTH)
        and index.points.shape == (count, 2)
        and _divides(codebook.cells, codebook.regions)
        and _divides(index.codes, codebook.cells.table)
        and bool(torch.all((index.owners >= 0) & (index.owners < index.images)))
    )


def _divides(lists: InvertedLists, centers: Tensor) -> bool:
    """Whether the lists give each row to one of the centres."""
    starts = lists.starts
    return (
        centers.shape[1:] == (CODE_WIDTH,)
        and starts.shape == (len(centers) + 1,)
        and starts[[0, -1]].tolist() == [0, len(lists.table)]
        and bool(torch.all(starts.diff() >= 0))
    )
