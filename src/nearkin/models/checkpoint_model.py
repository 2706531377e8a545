"""The model in a checkpoint folder."""

import json
import zlib
from pathlib import Path

import safetensors.torch
from torch import nn

from nearkin.errors import InputError, require
from nearkin.files import has_format, read_json
from nearkin.models.embedder import Embedder
from nearkin.models.metadata import ModelMetadata, spec_from_json
from nearkin.models.model_file import MODEL_FILE, embedder_with, space_id_of
from nearkin.models.trained_classes import TrainedClasses

FORMAT = "nearkin-checkpoint"

_VERSION_1_PREFIX = "network.embedder."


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
        content = (folder / manifest["shared"]["file"]).read_bytes()
        trained = TrainedClasses.of_checkpoint(folder)
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read a model from the checkpoint {folder}: {error}.") from error
    require(
        zlib.crc32(content) == manifest["shared"]["crc32"],
        f"{folder} is damaged: it fails its checksum. Use another checkpoint.",
    )
    prefix = model.get("prefix", _VERSION_1_PREFIX)
    weights = {
        name.removeprefix(prefix): tensor
        for name, tensor in safetensors.torch.load(content).items()
        if name.startswith(prefix)
    }
    embedder = embedder_with(spec_from_json(model["spec"]), weights, module, folder)
    return embedder, ModelMetadata(space_id_of(embedder), manifest["step"], trained_classes=trained)
