"""Opening a model that can train on: a model file, a run, a checkpoint or a bare backbone."""

import dataclasses
from pathlib import Path

import torch
from torch import nn

from nearkin.data.images.resizing import Size
from nearkin.embedding.sizes import check_size
from nearkin.errors import require
from nearkin.files import PathLike, as_path
from nearkin.models.backbones import find_backbone, names_published_backbone
from nearkin.models.backbones.base import description_of, fit_to_patches
from nearkin.models.checking import checked
from nearkin.models.checkpoint_model import is_bare_checkpoint, load_checkpoint_model
from nearkin.models.embedder import Embedder
from nearkin.models.kinds import is_of_a_detector_run, not_an_embedding_model
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import find_model_file, load_model, read_description, space_id_of
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses
from nearkin.settings.values import parse_size

_TIMM = "timm:"


def open_embedder(
    model: PathLike, size: int | str | Size | None, module: nn.Module | None
) -> tuple[Embedder, ModelMetadata]:
    """A saved model, or a pretrained backbone as it is."""
    with torch.random.fork_rng(devices=[]):  # building a backbone draws random numbers
        if isinstance(model, str) and model.startswith(_TIMM):
            return _bare_backbone(model.removeprefix(_TIMM), size)
        if names_published_backbone(str(model)):
            return _bare_backbone(str(model), size)
        embedder, metadata = open_saved(model, module)
    check_size(model, embedder.spec, size)
    return embedder, metadata


def open_saved(model: PathLike, module: nn.Module | None = None) -> tuple[Embedder, ModelMetadata]:
    """In evaluation mode, on the CPU. `module` is a user's own backbone."""
    path = _saved_path(model)
    if is_bare_checkpoint(path):
        return load_checkpoint_model(path, module)
    embedder, metadata = load_model(path, module)
    return embedder, dataclasses.replace(metadata, trained_classes=_completed(metadata, path))


def read_trained_classes(model: PathLike) -> TrainedClasses:
    """What `open_saved` would say of them, without the weights."""
    path = _saved_path(model)
    if is_bare_checkpoint(path):
        return TrainedClasses.of_checkpoint(path)
    return _completed(read_description(find_model_file(path))[1], path)


def _saved_path(model: PathLike) -> Path:
    path = as_path("model", model)
    require(not is_of_a_detector_run(path), not_an_embedding_model(path))
    return path


def _bare_backbone(name: str, size: int | str | Size | None) -> tuple[Embedder, ModelMetadata]:
    adapter = find_backbone(name)
    preprocessing = adapter.preprocessing
    sides = parse_size(preprocessing.size if size is None else size)
    description = description_of(adapter)
    if description is not None:  # stored embeddings of timm:NAME were made at the size as given
        sides = fit_to_patches(sides, adapter.patch_size)
    spec = ModelSpec(
        name, sides, "stretch", preprocessing.mean, preprocessing.std, description=description
    )
    embedder = checked(Embedder(spec, pretrained=True, adapter=adapter))
    return embedder, ModelMetadata(space_id_of(embedder))


def _completed(metadata: ModelMetadata, path: Path) -> TrainedClasses:
    """A version-1 model does not know its classes, but its run's checkpoints do."""
    listed = sorted(path.glob("checkpoints/step-*/classes.jsonl"))
    if metadata.trained_classes == UNKNOWN and listed:
        return TrainedClasses.of_checkpoint(listed[-1].parent)
    return metadata.trained_classes
