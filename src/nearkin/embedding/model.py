"""A model that is ready to embed images."""

import copy
from collections.abc import Iterable
from os import PathLike as AnyPath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from nearkin.data.images.in_memory import ImageLike, ListSource, is_image, name_of
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels, Size, load_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.distributed.group import choose_device
from nearkin.embedding.catalogs import embed_batches
from nearkin.embedding.opening import open_saved
from nearkin.errors import InputError, require, require_count
from nearkin.files import PathLike
from nearkin.kernels.tiles import unit_rows
from nearkin.models.backbones import find_backbone, names_published_backbone
from nearkin.models.backbones.base import description_of, fit_to_patches
from nearkin.models.embedder import Embedder, ImageModel
from nearkin.models.metadata import ModelMetadata
from nearkin.models.model_file import COMPRESSION_FILE, ONNX_FILE, space_id_of
from nearkin.models.spec import ModelSpec
from nearkin.settings.values import parse_size

_TIMM = "timm:"


class Model:
    """A model that is ready to embed images. `nearkin.load` returns one.

    Attributes:
        module: a PyTorch module from float images (batch, 3, *size) in [0, 1] to unit rows.
        size, dim: the input's (height, width) and the embeddings' width.
        space_id: equal for models whose embeddings can be compared.
        threshold: the cosine from which two images count as a match, or None.
    """

    def __init__(self, module: ImageModel, facts: ModelMetadata) -> None:
        self.module = module
        self.metadata = facts
        self.size = module.spec.size
        self.dim = module.dim
        self.space_id = facts.space_id
        self.threshold = facts.calibration["threshold"] if facts.calibration else None

    def embed(
        self, images: ImageLike | Iterable[ImageLike], *, dim: int | None = None
    ) -> NDArray[np.float32]:
        """One unit row for each image, in float32.

        Args:
            images: one image or several. Each is a path, the bytes of an image file, a PIL image,
                or an RGB array of whole numbers to 255 or of floats to 1.
            dim: keep only this many first features.
        """
        given: Any = [images] if is_image(images) else images
        require(
            isinstance(given, Iterable),
            f"images must be an image or a list of them; got {type(images).__name__}.",
        )
        given = list(given)
        source = ListSource(given, "images")
        dim = prefix_width(dim, self.dim)
        spec = self.module.spec

        def decode(index: int) -> Pixels:
            image = StoredImage(source, index, name_of(given[index], f"images[{index}]"))
            return load_pixels(image, spec.size, spec.resize)

        pixels = ImageCache(decode, len(source), spec.size)
        batches = embed_batches(self.module, pixels, range(len(source)))
        return prefix(torch.cat([torch.empty(0, self.dim), *batches]), dim).numpy()


ModelLike = PathLike | Model


def prefix_width(dim: int | None, width: int) -> int:
    """The width that `dim` asks for, out of a model's."""
    if dim is None:
        return width
    require_count("dim", dim)
    require(dim <= width, f"--dim must be from 1 to {width}; got {dim}.")
    return dim


def prefix(embeddings: torch.Tensor, dim: int) -> torch.Tensor:
    """The first `dim` features, as unit rows again."""
    return embeddings if dim == embeddings.shape[1] else unit_rows(embeddings[:, :dim])


def load(
    model: ModelLike,
    *,
    size: int | str | Size | None = None,
    device: str = "auto",
    backbone: nn.Module | None = None,
) -> Model:
    """Open a model. Nothing is unpickled, and no code is read from the file.

    Args:
        model: a run or checkpoint folder, a `.safetensors` or `.onnx` file that nearkin wrote,
            a `Model`, or a pretrained backbone as it is: "timm:NAME", "hf-hub:OWNER/NAME",
            "local-dir:PATH", or a transformers model's "OWNER/NAME" or folder.
        size: the input size of a pretrained backbone: N, or (height, width).
        device: "auto", "cpu", "cuda" or "mps". With "auto", a `Model` stays where it is.
        backbone: for a model that was trained with your own module, a module of the same shape.
            The saved weights go into a copy of it.
    """
    chosen = choose_device(device)
    _check_model(model)
    if isinstance(model, Model):
        _check_size("The model", model.module.spec, size)
        stays = device == "auto" or model.module.device == chosen
        return model if stays else Model(copy.deepcopy(model.module).to(chosen), model.metadata)
    path = Path(model)
    if (path / COMPRESSION_FILE).is_file():
        path = path / ONNX_FILE
        require(path.is_file(), f"{path} is missing. Run `nearkin compress` again to rebuild it.")
    if path.suffix.lower() != ".onnx" or not path.is_file():
        embedder, metadata = load_embedder(model, size, backbone)
        return Model(embedder.to(chosen), metadata)
    from nearkin.exporting.onnx_file import load_onnx  # slow to import

    module, metadata = load_onnx(path)
    _check_size(model, module.spec, size)
    return Model(module, metadata)


def load_embedder(
    model: ModelLike, size: int | str | Size | None = None, backbone: nn.Module | None = None
) -> tuple[Embedder, ModelMetadata]:
    """A MODEL that is not an ONNX file, in evaluation mode on the CPU. The caller may change it."""
    _check_model(model)
    if isinstance(model, Model):
        if not isinstance(model.module, Embedder):
            raise InputError("model is an ONNX file, which can only embed. Load its original.")
        _check_size("The model", model.module.spec, size)
        return copy.deepcopy(model.module).cpu().eval(), model.metadata
    with torch.random.fork_rng(devices=[]):  # building a backbone draws random numbers
        if isinstance(model, str) and model.startswith(_TIMM):
            return _bare_backbone(model.removeprefix(_TIMM), size)
        if names_published_backbone(str(model)):
            return _bare_backbone(str(model), size)
        embedder, metadata = open_saved(model, backbone)
    _check_size(model, embedder.spec, size)
    return embedder, metadata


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
    embedder = Embedder(spec, pretrained=True, adapter=adapter).eval()
    return embedder, ModelMetadata(space_id_of(embedder))


def _check_model(model: object) -> None:
    require(
        isinstance(model, str | AnyPath | Model),
        "model must be a path, timm:NAME or the Model that nearkin.load returns; got "
        f"{type(model).__name__}.",
    )


def _check_size(name: object, spec: ModelSpec, size: int | str | Size | None) -> None:
    require(
        size is None or parse_size(size) == spec.size,
        f"{name} was trained at {spec.size[0]}x{spec.size[1]}. Leave out --size: it is for "
        "a pretrained backbone, such as timm:NAME.",
    )
