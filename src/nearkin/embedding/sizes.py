"""The sizes that a user may ask of a model: `--size` for its images, `--dim` for its vectors."""

import numpy as np

from nearkin.data.images.resizing import Size
from nearkin.embedding.encoder import Vectors
from nearkin.errors import require, require_count
from nearkin.models.spec import ModelSpec
from nearkin.settings.values import parse_size


def check_size(name: object, spec: ModelSpec, size: int | str | Size | None) -> None:
    require(
        size is None or parse_size(size) == spec.size,
        f"{name} was trained at {spec.size[0]}x{spec.size[1]}. Leave out --size: it is for "
        "a pretrained backbone, such as timm:NAME.",
    )


def prefix_width(dim: int | None, width: int) -> int:
    """The width that `dim` asks for, out of a model's."""
    if dim is None:
        return width
    require_count("dim", dim)
    require(dim <= width, f"--dim must be from 1 to {width}; got {dim}.")
    return dim


def prefix(vectors: Vectors, dim: int) -> Vectors:
    """The first `dim` features, as unit rows again. Zero rows stay zero."""
    if dim == vectors.shape[1]:
        return vectors
    kept = vectors[:, :dim]
    units: Vectors = kept / np.linalg.norm(kept, axis=1, keepdims=True).clip(min=1e-12)
    return units
