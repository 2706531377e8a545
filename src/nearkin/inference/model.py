"""A model that is ready to embed images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.data.images.in_memory import ImageLike, ListSource, is_image, name_of
from nearkin.data.images.loading import ImageCache
from nearkin.data.images.resizing import Pixels, Size, load_pixels
from nearkin.data.images.sources import StoredImage
from nearkin.distributed.group import choose_device
from nearkin.errors import require
from nearkin.files import PathLike
from nearkin.inference.passes import embed_batches
from nearkin.kernels.tiles import unit_rows
from nearkin.models.backbones import describe_backbone
from nearkin.models.embedder import Embedder, ImageModel, ModelSpec
from nearkin.models.model_file import (
    COMPRESSION_FILE,
    ONNX_FILE,
    ModelFacts,
    load_model,
    space_id_of,
)
from nearkin.settings.values import parse_size

_TIMM = "timm:"


class Model:
    """What `nearkin.load` returns.

    Attributes:
        module: a PyTorch module from float images (batch, 3, *size) in [0, 1] to unit rows.
        size, dim: the input's (height, width) and the embeddings' width.
        space_id: equal for models whose embeddings can be compared.
        threshold: the cosine from which two images count as a match, or None.
    """

    def __init__(self, module: ImageModel, facts: ModelFacts) -> None:
        self.module, self.size, self.dim = module, module.spec.size, module.dim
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


def prefix_width(dim: int | None, width: int) -> int:
    """The width that `dim` asks for, out of a model's."""
    require(dim is None or 1 <= dim <= width, f"--dim must be from 1 to {width}; got {dim}.")
    return dim or width


def prefix(embeddings: torch.Tensor, dim: int) -> torch.Tensor:
    """The first `dim` features, as unit rows again."""
    return embeddings if dim == embeddings.shape[1] else unit_rows(embeddings[:, :dim])


def load(model: PathLike, *, size: int | str | Size | None = None, device: str = "auto") -> Model:
    """Open a run folder, a model or ONNX file, or "timm:NAME": a pretrained backbone, at `size`."""
    chosen, path = choose_device(device), Path(model)
    path = path / ONNX_FILE if (path / COMPRESSION_FILE).is_file() else path
    if path.suffix.lower() != ".onnx" or not path.is_file():
        embedder, facts = load_embedder(model, size)
        return Model(embedder.to(chosen), facts)
    from nearkin.exporting.onnx_file import load_onnx  # slow to import

    module, facts = load_onnx(path)
    _check_size(model, module.spec, size)
    return Model(module, facts)


def load_embedder(
    model: PathLike, size: int | str | Size | None = None
) -> tuple[Embedder, ModelFacts]:
    """A MODEL that is not an ONNX file, in evaluation mode on the CPU."""
    with torch.random.fork_rng(devices=[]):  # building a backbone draws random numbers
        if not (isinstance(model, str) and model.startswith(_TIMM)):
            embedder, facts = load_model(model)
            _check_size(model, embedder.spec, size)
            return embedder, facts
        name = model.removeprefix(_TIMM)
        record = describe_backbone(name)
        sides = parse_size(record["input_size"][1:] if size is None else size)
        spec = ModelSpec(name, sides, "stretch", record["mean"], record["std"])
        embedder = Embedder(spec, pretrained=True).eval()
    return embedder, ModelFacts(space_id_of(embedder))


def _check_size(model: PathLike, spec: ModelSpec, size: int | str | Size | None) -> None:
    require(
        size is None or parse_size(size) == spec.size,
        f"{model} was trained at {spec.size[0]}x{spec.size[1]}. Leave out --size: it is for "
        "timm:NAME.",
    )
