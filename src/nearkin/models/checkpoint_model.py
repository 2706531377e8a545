"""The model in a checkpoint folder."""

import json
import zlib
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from nearkin.errors import InputError, NearkinError
from nearkin.files import has_format, read_json
from nearkin.models.embedder import Embedder
from nearkin.models.metadata import ModelMetadata, spec_from_json
from nearkin.models.model_file import (
    MODEL_FILE,
    embedder_with,
    packed,
    read_weights,
    space_id_of,
    write_model_file,
)
from nearkin.models.trained_classes import TrainedClasses
from nearkin.records import JsonObject

FORMAT = "nearkin-checkpoint"

_VERSION_1_PREFIX = "network.embedder."
_FINISHED_FILE = "finished.safetensors"


class Damaged(NearkinError):
    """A checkpoint's files are missing or are not what was written."""


def is_bare_checkpoint(folder: Path) -> bool:
    """A method whose saved model differs from what trains adds a model file to its checkpoints."""
    return has_format(folder / "manifest.json", FORMAT) and not (folder / MODEL_FILE).exists()


def load_checkpoint_model(
    folder: Path, module: nn.Module | None = None
) -> tuple[Embedder, ModelMetadata]:
    """The model as it was training. It has no validation metrics, and no match threshold."""
    manifest = read_json(folder / "manifest.json")
    try:
        model = manifest.get("model") or read_json(folder.resolve().parent.parent / "run.json")
        tensors = read_shared(folder, manifest)
        trained = TrainedClasses.of_checkpoint(folder)
    except Damaged as error:
        raise InputError(f"{folder} is damaged: {error}. Use another checkpoint.") from error
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read a model from the checkpoint {folder}: {error}.") from error
    prefix = model.get("prefix", _VERSION_1_PREFIX)
    weights = {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
    if (folder / _FINISHED_FILE).exists():
        weights |= read_weights(folder / _FINISHED_FILE)
    spec = spec_from_json(model["spec"])
    embedder = embedder_with(spec, weights, module, folder, model.get("lora_rank"))
    return embedder, ModelMetadata(space_id_of(embedder), manifest["step"], trained_classes=trained)


def save_finished_weights(folder: Path, finished: Embedder) -> None:
    """Add what a method would save, without the frozen weights that the checkpoint has already."""
    frozen = {name for name, weight in finished.named_parameters() if not weight.requires_grad}
    weights = {name: value for name, value in finished.state_dict().items() if name not in frozen}
    write_model_file(folder / _FINISHED_FILE, packed(weights), finished.spec, ModelMetadata(""))


def read_shared(folder: Path, manifest: JsonObject) -> dict[str, Tensor]:
    """The tensors that all ranks hold alike."""
    entries = [manifest[kind] for kind in ("shared", "frozen") if kind in manifest]
    return {name: value for entry in entries for name, value in read_piece(folder, entry).items()}


def read_piece(folder: Path, entry: JsonObject) -> dict[str, Tensor]:
    try:
        content = (folder / entry["file"]).read_bytes()
    except OSError as error:
        raise Damaged(f"{entry['file']} cannot be read: {error.strerror}") from error
    if zlib.crc32(content) != entry["crc32"]:
        raise Damaged(f"{entry['file']} fails its checksum")
    return safetensors.torch.load(content)
