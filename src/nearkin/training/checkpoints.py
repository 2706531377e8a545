"""Checkpoints that any number of processes can read.

A checkpoint is a folder of safetensors pieces and a manifest of their row ranges and checksums.
It is built under another name and renamed, so it exists whole or not at all.
"""

import json
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from nearkin.distributed.messages import all_objects, failing_together, on_leader
from nearkin.distributed.ranks import is_leader, overlap, within
from nearkin.errors import NearkinError
from nearkin.files import check_format_version, partial_path, publish, sync, write_json
from nearkin.kernels.spans import spans
from nearkin.models.checkpoint_model import FORMAT, Damaged, read_piece, read_shared
from nearkin.models.model_file import packed
from nearkin.records import JsonObject

FORMAT_VERSION = 4

_PIECE_BYTES = 1 << 26  # bounds the memory that saving and loading need
_RENAMED_IN_VERSION_2 = {"watch": "collapse_monitor", "start": "starting_backbone"}
_NAME = re.compile(r"step-(\d+)")


class Shard(NamedTuple):
    """This rank's rows of a table."""

    values: Tensor
    rows: range


@dataclass(frozen=True)
class Checkpoint:
    """A saved checkpoint. Reading checks each piece that it touches."""

    folder: Path
    manifest: JsonObject

    @staticmethod
    def open(folder: Path) -> "Checkpoint":
        path = folder / "manifest.json"
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            version, checksum = manifest["format_version"], manifest.pop("crc32")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Damaged("its manifest is missing or unreadable") from error
        check_format_version(path, version, FORMAT_VERSION)
        if checksum != _checksum_of_json(manifest):
            raise Damaged("its manifest fails its checksum")
        return Checkpoint(folder, manifest)

    def read_shared(self) -> dict[str, Tensor]:
        """The tensors that all ranks hold alike."""
        tensors = read_shared(self.folder, self.manifest)
        if self.manifest["format_version"] == 1:
            return {_name_since_version_2(name): value for name, value in tensors.items()}
        return tensors

    def read_rows(self, name: str, shard: Shard) -> None:
        """Fill a shard from the pieces that overlap it."""
        for piece in self.manifest["pieces"]:
            held = range(piece["start"], piece["stop"])
            if piece["table"] == name and (needed := overlap(held, shard.rows)):
                values = read_piece(self.folder, piece)["rows"][within(needed, held)]
                shard.values.detach()[within(needed, shard.rows)] = values


def list_checkpoints(root: Path) -> list[Path]:
    """The finished checkpoints in a folder, newest first."""
    found = {int(m[1]): path for path in root.glob("step-*") if (m := _NAME.fullmatch(path.name))}
    return [found[step] for step in sorted(found, reverse=True)]


def save_checkpoint(
    root: Path,
    step: int,
    shared: Mapping[str, Tensor],
    shards: Mapping[str, Shard],
    metadata: JsonObject,
    *,
    class_names: Iterable[str] = (),
    frozen: Mapping[str, Tensor] = {},
    keep: int = 2,
) -> Path:
    """Save on all ranks together, then delete all but the newest `keep`.

    `metadata` go into the manifest. If any rank fails, the earlier checkpoints stay as they were.
    `frozen` are shared tensors that do not change, so checkpoints share one file of them.
    """
    folder = root / f"step-{step:08d}"
    building = partial_path(folder)
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "step": step, **metadata}
    try:
        on_leader(lambda: _prepare(building))
        with failing_together():
            pieces = [p for name, s in shards.items() for p in _write_shard(building, name, s)]
            if is_leader():
                manifest["shared"] = _write(building / "shared.safetensors", shared)
                manifest["class_names"] = _write_names(building / "classes.jsonl", class_names)
                if frozen:
                    manifest["frozen"] = _link_or_write(building / "frozen.safetensors", frozen)
        manifest["pieces"] = [
            piece for ranks_pieces in all_objects(pieces) for piece in ranks_pieces
        ]
        on_leader(lambda: _finish(folder, manifest, keep))
    except OSError as error:
        shutil.rmtree(building, ignore_errors=True)
        raise NearkinError(
            f"Cannot write a checkpoint in {root}: {error.strerror}. Earlier checkpoints are "
            "whole. Make room, then run the same command to resume."
        ) from error
    return folder


def set_aside(damaged: Iterable[Path]) -> None:
    """Rename damaged checkpoints, so that they are neither tried nor counted again."""
    for folder in damaged:
        target = folder.with_name(f"damaged-{folder.name}")
        shutil.rmtree(target, ignore_errors=True)
        folder.rename(target)


def _name_since_version_2(name: str) -> str:
    owner, dot, rest = name.partition(".")
    return _RENAMED_IN_VERSION_2.get(owner, owner) + dot + rest


def _prepare(building: Path) -> None:
    for abandoned in building.parent.glob(partial_path(Path("step-*")).name):
        shutil.rmtree(abandoned)
    building.mkdir(parents=True)


def _finish(folder: Path, manifest: JsonObject, keep: int) -> None:
    checked = {**manifest, "crc32": _checksum_of_json(manifest)}
    write_json(partial_path(folder) / "manifest.json", checked)
    publish(folder)
    for old in list_checkpoints(folder.parent)[keep:]:
        with suppress(OSError):  # the new checkpoint is safe, so training can go on
            shutil.rmtree(old.rename(partial_path(old)))  # never half deleted under its own name


def _write_shard(folder: Path, name: str, shard: Shard) -> Iterable[JsonObject]:
    row_bytes = shard.values.shape[1:].numel() * shard.values.itemsize
    for span in spans(len(shard.rows), max(1, _PIECE_BYTES // row_bytes)):
        rows = shard.rows[span]
        entry = _write(folder / f"{name}-{rows.start}.safetensors", {"rows": shard.values[span]})
        yield {"table": name, "start": rows.start, "stop": rows.stop, **entry}


def _write(path: Path, tensors: Mapping[str, Tensor]) -> JsonObject:
    return _write_parts(path, [safetensors.torch.save(packed(tensors))])


def _link_or_write(path: Path, tensors: Mapping[str, Tensor]) -> JsonObject:
    """A hard link costs no space, and leaves each checkpoint whole when it is copied alone."""
    content = safetensors.torch.save(packed(tensors))
    for newest in list_checkpoints(path.parent.parent)[:1]:
        with suppress(OSError):  # some file systems have no links
            if (newest / path.name).read_bytes() == content:
                path.hardlink_to(newest / path.name)
                return {"file": path.name, "crc32": zlib.crc32(content)}
    return _write_parts(path, [content])


def _write_names(path: Path, names: Iterable[str]) -> JsonObject:
    return _write_parts(path, (f"{json.dumps(name)}\n".encode() for name in names))


def _write_parts(path: Path, parts: Iterable[bytes]) -> JsonObject:
    checksum = 0
    with path.open("wb") as file:
        for part in parts:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
    sync(path)
    return {"file": path.name, "crc32": checksum}


def _checksum_of_json(value: Any) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())
