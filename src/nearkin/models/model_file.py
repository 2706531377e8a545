"""A model as one safetensors file that describes itself."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from nearkin.data.images.resizing import RESIZE_RULES
from nearkin.errors import InputError, require, require_choice
from nearkin.files import PathLike, as_path, check_format_version, replacing
from nearkin.models.backbones import find_backbone
from nearkin.models.embedder import Embedder, ModelSpec

FORMAT, FORMAT_VERSION = "nearkin-model", 1
MODEL_FILE, ONNX_FILE = "model.safetensors", "model.onnx"
COMPRESSION_FILE = "compression.json"  # in a run, it says that the ONNX file is the run's model


@dataclass(frozen=True)
class ModelMetadata:
    """What a model file says beside its architecture and weights.

    Attributes:
        space_id: equal for models whose embeddings can be compared.
        step: the training step that it was saved at.
        validation: its metrics on held-out data, if that was measured.
        calibration: the match `threshold`, with its error rates on held-out classes.
    """

    space_id: str
    step: int = 0
    validation: dict[str, float] | None = None
    calibration: dict[str, float] | None = None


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
    digest = hashlib.sha256(_as_json(embedder.spec).encode())
    digest.update(safetensors.torch.save(packed(embedder.state_dict())))
    return digest.hexdigest()[:32]


def describe(spec: ModelSpec, metadata: ModelMetadata, name: str, version: int) -> dict[str, str]:
    """The metadata of a model file in the format `name`."""
    return {
        "format": name,
        "format_version": str(version),
        "space_id": metadata.space_id,
        "spec": _as_json(spec),
        "facts": _as_json(metadata),
    }


def save_model(path: Path, embedder: Embedder, metadata: ModelMetadata) -> None:
    """Write the file atomically. Equal models give equal bytes."""
    entries = describe(embedder.spec, metadata, FORMAT, FORMAT_VERSION)
    content = memoryview(safetensors.torch.save(packed(embedder.state_dict()), entries))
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
    return path


def read_description(path: Path) -> tuple[ModelSpec, ModelMetadata]:
    """The file's metadata, without its weights."""
    try:
        with safe_open(path, "pt") as file:
            entries = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}).") from error
    return parse_description(path, entries, FORMAT, FORMAT_VERSION)


def parse_description(
    path: Path, entries: Mapping[str, str], name: str, version: int
) -> tuple[ModelSpec, ModelMetadata]:
    """The inverse of `describe`."""
    require(
        entries.get("format") == name,
        f"{path} was not written by nearkin, so how to prepare images for it is unknown.",
    )
    try:
        check_format_version(path, int(entries["format_version"]), version)
        spec = spec_from_json(json.loads(entries["spec"]))
        return spec, ModelMetadata(**json.loads(entries["facts"]))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its description is unreadable ({error}).") from error


def load_model(model: PathLike, module: nn.Module | None = None) -> tuple[Embedder, ModelMetadata]:
    """The saved embedder, in evaluation mode on the CPU. `module` is a user's own backbone."""
    path = find_model_file(model)
    require(
        path.suffix.lower() != ".onnx",
        f"{path} is an ONNX file, which can only embed. Give the run or the .safetensors file that "
        "it was made from.",
    )
    spec, metadata = read_description(path)
    embedder = Embedder(spec, adapter=find_backbone(spec.backbone, module))
    try:
        embedder.load_state_dict(safetensors.torch.load_file(path))
    except (RuntimeError, SafetensorError) as error:
        cause = "is damaged" if module is None else "was trained with another module"
        raise InputError(f"{path} {cause}: its weights do not fit {spec.backbone}.") from error
    return embedder.eval(), metadata


def spec_from_json(values: dict[str, Any]) -> ModelSpec:
    """The inverse of `dataclasses.asdict` after a trip through JSON."""
    fields: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in dict(values).items()
    }
    spec = ModelSpec(**fields)
    require_choice("The model's resize rule", spec.resize, RESIZE_RULES)
    return spec


def _as_json(value: ModelSpec | ModelMetadata) -> str:
    return json.dumps(dataclasses.asdict(value), sort_keys=True)
