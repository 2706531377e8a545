"""A model as one safetensors file that describes itself."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from nearkin.errors import InputError, require
from nearkin.files import PathLike, as_path, replacing
from nearkin.models.backbones import find_backbone
from nearkin.models.embedder import Embedder
from nearkin.models.metadata import (
    ModelMetadata,
    Weights,
    describe,
    parse_description,
    spec_as_json,
    verify_checksum,
)
from nearkin.models.spec import ModelSpec
from nearkin.models.tuning import add_lora, merge_lora
from nearkin.models.weight_names import with_current_names

FORMAT, FORMAT_VERSION = "nearkin-model", 4
MODEL_FILE = "model.safetensors"

_LOST_BLOCK = bytes(60_000)
_PRUNED_SHARE = 0.2


def packed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as safetensors wants them: on the CPU, contiguous, and sharing no memory."""
    result = {}
    addresses = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        result[name] = tensor.clone() if address in addresses else tensor  # tied weights
        addresses.add(address)
    return result


def space_id_of(embedder: Embedder) -> str:
    """A digest of the model, so that any training step gives a new embedding space."""
    spec = embedder.spec
    if spec.description is not None:  # then the name only says where the weights were found
        spec = dataclasses.replace(spec, backbone="")
    digest = hashlib.sha256(spec_as_json(spec).encode())
    digest.update(safetensors.torch.save(packed(embedder.state_dict())))
    return digest.hexdigest()[:32]


def save_model(
    path: Path, embedder: Embedder, metadata: ModelMetadata, notes: Mapping[str, str] = {}
) -> None:
    """Write the file atomically. Equal models give equal bytes. `read_entries` returns `notes`."""
    write_model_file(path, packed(embedder.state_dict()), embedder.spec, metadata, notes)


def copy_model(source: Path, target: Path, **changes: Any) -> None:
    """A copy with changes to its metadata."""
    spec, metadata = read_description(source)
    write_model_file(target, read_weights(source), spec, dataclasses.replace(metadata, **changes))


def write_model_file(
    path: Path,
    tensors: dict[str, Tensor],
    spec: ModelSpec,
    metadata: ModelMetadata,
    notes: Mapping[str, str] = {},
) -> None:
    entries = describe(spec, metadata, _as_bytes(tensors), FORMAT, FORMAT_VERSION)
    content = memoryview(safetensors.torch.save(tensors, {**notes, **entries}))
    length = int.from_bytes(content[:8], "little")
    # safetensors writes the metadata in a different order every time.
    header = json.loads(bytes(content[8 : 8 + length]))
    ordered = json.dumps(header, sort_keys=True, separators=(",", ":")).encode().ljust(length)
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines([len(ordered).to_bytes(8, "little"), ordered, content[8 + length :]])


def find_model_file(model: PathLike) -> Path:
    """The file itself, or a run folder's model."""
    path = as_path("model", model)
    fix = "Give a run folder, a model file that nearkin wrote, or timm:NAME."
    require(path.exists(), f"{path} does not exist. {fix}")
    path = path / MODEL_FILE if path.is_dir() else path
    require(path.is_file(), f"{path.parent} holds no {MODEL_FILE}. {fix}")
    require(
        path.suffix.lower() != ".onnx",
        f"{path} is an ONNX file, which can only embed. Give the run or the .safetensors file that "
        "it was made from.",
    )
    return path


def read_entries(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}).") from error


def read_description(path: Path) -> tuple[ModelSpec, ModelMetadata]:
    """The file's metadata, without its weights."""
    return parse_description(path, read_entries(path), FORMAT, FORMAT_VERSION)


def load_model(model: PathLike, module: nn.Module | None = None) -> tuple[Embedder, ModelMetadata]:
    """The saved embedder, in evaluation mode on the CPU. `module` is a user's own backbone."""
    path = find_model_file(model)
    spec, metadata = read_description(path)
    return embedder_with(spec, read_weights(path), module, path), metadata


def read_weights(path: Path) -> dict[str, Tensor]:
    entries = read_entries(path)
    tensors = safetensors.torch.load(path.read_bytes())  # Windows cannot replace a mapped file
    verify_checksum(path, entries, _as_bytes(tensors))
    require(
        "crc32" in entries or _looks_whole(path, tensors),
        f"{path} is damaged: some of its weights are lost. Copy it again, or restore it.",
    )
    return tensors


def embedder_with(
    spec: ModelSpec,
    weights: Mapping[str, Tensor],
    module: nn.Module | None,
    origin: Path,
    lora_rank: int | None = None,
) -> Embedder:
    """With `lora_rank`, the weights hold low-rank updates, which it merges."""
    embedder = Embedder(spec, adapter=find_backbone(spec.backbone, module, spec.description))
    if lora_rank is not None:
        add_lora(embedder, lora_rank)
    try:
        embedder.load_state_dict(with_current_names(weights, embedder))
    except RuntimeError as error:
        cause = "is damaged" if module is None else "was trained with another module"
        if spec.description is not None:
            cause = "was saved with another release of timm or transformers"
        raise InputError(f"{origin} {cause}: its weights do not fit {spec.backbone}.") from error
    return merge_lora(embedder).eval()


def _as_bytes(tensors: Mapping[str, Tensor]) -> Weights:
    return (tensors[name].flatten().view(torch.uint8).numpy().data for name in sorted(tensors))


def _looks_whole(path: Path, tensors: Mapping[str, Tensor]) -> bool:
    """For a file without a checksum. Only pruning makes a long run of zeros, among many others."""
    if any(tensor.isnan().any() for tensor in tensors.values()):
        return False
    if _LOST_BLOCK not in path.read_bytes():
        return True
    zeros = sum(int((tensor == 0).sum()) for tensor in tensors.values())
    return zeros > _PRUNED_SHARE * sum(tensor.numel() for tensor in tensors.values())
