"""A model that is ready to embed images. Only one that is no ONNX file imports PyTorch."""

import copy
from collections.abc import Iterable
from functools import cached_property
from os import PathLike as AnyPath
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from nearkin.data.images.in_memory import ImageLike, is_image
from nearkin.data.images.resizing import Size
from nearkin.embedding.encoder import Encoder, Vectors
from nearkin.embedding.loop import embed_rows, listed_images
from nearkin.embedding.sizes import check_size, prefix, prefix_width
from nearkin.errors import require, require_choice
from nearkin.files import PathLike, replacing
from nearkin.installation import explaining_missing_packages
from nearkin.models.kinds import is_of_a_detector_run, not_an_embedding_model
from nearkin.models.metadata import ModelMetadata
from nearkin.models.onnx_format import COMPRESSION_FILE, ONNX_FILE
from nearkin.settings.train import DEVICES

if TYPE_CHECKING:
    from torch import nn

    from nearkin.embedding.onnx_encoder import OnnxEncoder
    from nearkin.models.embedder import Embedder, ImageModel


class Model:
    """A model that is ready to embed images. `nearkin.load` returns one.

    Attributes:
        size, dim: the input's (height, width) and the embeddings' width.
        space_id: equal for models whose embeddings can be compared.
        threshold: the cosine from which two images count as a match, or None.
    """

    def __init__(self, module: "ImageModel | OnnxEncoder", facts: ModelMetadata) -> None:
        self._onnx: OnnxEncoder | None = None
        if isinstance(module, Encoder):
            self._onnx = module
        else:
            self.module = module
        self.metadata = facts
        self.spec = module.spec
        self.size = module.spec.size
        self.dim = module.dim
        self.space_id = facts.space_id
        self.threshold = facts.calibration["threshold"] if facts.calibration else None

    @cached_property
    @explaining_missing_packages()
    def module(self) -> "ImageModel":
        """A PyTorch module from float images (batch, 3, *size) in [0, 1] to unit rows."""
        from nearkin.embedding.onnx_module import OnnxModel

        assert self._onnx is not None  # any other model was given its module
        return OnnxModel(self._onnx.content, self.spec)

    @property
    def encoder(self) -> Encoder:
        """Turns a batch of resized images, uint8 (batch, *size, 3), into unit rows."""
        if self._onnx is not None:
            return self._onnx
        from nearkin.embedding.torch_encoder import TorchEncoder

        return TorchEncoder(self.module)

    def embed(self, images: ImageLike | Iterable[ImageLike], *, dim: int | None = None) -> Vectors:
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
        listed = listed_images(list(given), self.spec)
        width = prefix_width(dim, self.dim)
        return prefix(embed_rows(self.encoder, listed), width)


ModelLike = PathLike | Model


@explaining_missing_packages()
def load(
    model: ModelLike,
    *,
    size: int | str | Size | None = None,
    device: str = "auto",
    backbone: "nn.Module | None" = None,
) -> Model:
    """Open a model. Nothing is unpickled, and no code is read from the file.

    Args:
        model: a run or checkpoint folder, a `.safetensors` or `.onnx` file that nearkin wrote,
            a `Model`, or a pretrained backbone as it is: "timm:NAME", "hf-hub:OWNER/NAME",
            "local-dir:PATH", or a transformers model's "OWNER/NAME" or folder.
        size: the input size of a pretrained backbone: N, or (height, width).
        device: "auto", "cpu", "cuda" or "mps". With "auto", a `Model` stays where it is. An
            ONNX file runs on the CPU unless it is "cuda", which takes onnxruntime-gpu.
        backbone: for a model that was trained with your own module, a module of the same shape.
            The saved weights go into a copy of it.
    """
    require_choice("device", device, DEVICES)
    _check_model(model)
    if isinstance(model, Model):
        check_size("The model", model.spec, size)
        return model if device == "auto" else _moved(model, device)
    if path := _onnx_file(model):
        from nearkin.embedding.onnx_encoder import open_onnx  # slow to import

        encoder, metadata = open_onnx(path, _onnx_device(device))
        check_size(model, encoder.spec, size)
        return Model(encoder, metadata)
    from nearkin.distributed.group import choose_device

    chosen = choose_device(device)
    embedder, metadata = load_embedder(model, size, backbone)
    return Model(embedder.to(chosen), metadata)


def is_onnx(model: ModelLike) -> bool:
    """Whether onnxruntime would run it."""
    _check_model(model)
    return (model._onnx if isinstance(model, Model) else _onnx_file(model)) is not None


def load_embedder(
    model: ModelLike, size: int | str | Size | None = None, backbone: "nn.Module | None" = None
) -> tuple["Embedder", ModelMetadata]:
    """A MODEL that is not an ONNX file, in evaluation mode on the CPU. The caller may change it."""
    from nearkin.embedding.opening import open_embedder

    _check_model(model)
    if not isinstance(model, Model):
        return open_embedder(model, size, backbone)
    require(not is_onnx(model), "model is an ONNX file, which can only embed. Load its original.")
    check_size("The model", model.spec, size)
    return copy.deepcopy(cast("Embedder", model.module)).cpu().eval(), model.metadata


def save_copy(model: Model, stem: Path) -> Path:
    """Write the model to `stem`, with the suffix of its kind."""
    if model._onnx is not None:
        path = stem.with_suffix(".onnx")
        with replacing(path) as partial:
            partial.write_bytes(model._onnx.content)
        return path
    from nearkin.models.model_file import save_model

    path = stem.with_suffix(".safetensors")
    save_model(path, cast("Embedder", model.module), model.metadata)
    load_embedder(path)  # a model with a user's own backbone cannot be opened alone
    return path


def _onnx_file(model: PathLike) -> Path | None:
    path = Path(model)
    require(not is_of_a_detector_run(path), not_an_embedding_model(path))
    if (path / COMPRESSION_FILE).is_file():
        path = path / ONNX_FILE
        require(path.is_file(), f"{path} is missing. Run `nearkin compress` again to rebuild it.")
    return path if path.suffix.lower() == ".onnx" and path.is_file() else None


def _onnx_device(device: str) -> str:
    return "cuda" if device == "cuda" else "cpu"


def _moved(model: Model, device: str) -> Model:
    """The model itself if it is on that device, or else a copy."""
    if (onnx := model._onnx) is not None:
        moved = onnx.on(_onnx_device(device))
        return model if moved is onnx else Model(moved, model.metadata)
    from nearkin.distributed.group import choose_device

    chosen = choose_device(device)
    if model.module.device == chosen:
        return model
    return Model(copy.deepcopy(model.module).to(chosen), model.metadata)


def _check_model(model: object) -> None:
    require(
        isinstance(model, str | AnyPath | Model),
        "model must be a path, timm:NAME or the Model that nearkin.load returns; got "
        f"{type(model).__name__}.",
    )
