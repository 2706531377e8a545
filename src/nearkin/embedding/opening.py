"""Opening a saved model that can train on: a model file, a run, or a checkpoint."""

import dataclasses
from pathlib import Path

from torch import nn

from nearkin.files import PathLike, as_path
from nearkin.models.checkpoint_model import is_bare_checkpoint, load_checkpoint_model
from nearkin.models.embedder import Embedder
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import find_model_file, load_model, read_description
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses


def open_saved(model: PathLike, module: nn.Module | None = None) -> tuple[Embedder, ModelMetadata]:
    """In evaluation mode, on the CPU. `module` is a user's own backbone."""
    path = as_path("model", model)
    if is_bare_checkpoint(path):
        return load_checkpoint_model(path, module)
    embedder, metadata = load_model(path, module)
    return embedder, dataclasses.replace(metadata, trained_classes=_completed(metadata, path))


def read_trained_classes(model: PathLike) -> TrainedClasses:
    """What `open_saved` would say of them, without the weights."""
    path = as_path("model", model)
    if is_bare_checkpoint(path):
        return TrainedClasses.of_checkpoint(path)
    return _completed(read_description(find_model_file(path))[1], path)


def _completed(metadata: ModelMetadata, path: Path) -> TrainedClasses:
    """A version-1 model does not know its classes, but its run's checkpoints do."""
    listed = sorted(path.glob("checkpoints/step-*/classes.jsonl"))
    if metadata.trained_classes == UNKNOWN and listed:
        return TrainedClasses.of_checkpoint(listed[-1].parent)
    return metadata.trained_classes
