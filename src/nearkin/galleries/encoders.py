"""A gallery's own model, from resized pixels to vectors."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PIL import Image

from nearkin.data.images.in_memory import ImageLike
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import Pixels, load_pixels
from nearkin.distributed.cores import own_cores
from nearkin.errors import InputError
from nearkin.files import replacing
from nearkin.galleries.rows import Vectors
from nearkin.models.metadata import ModelMetadata, parse_description
from nearkin.models.onnx_format import FORMAT, FORMAT_VERSION, INPUT, OUTPUT
from nearkin.models.spec import ModelSpec

if TYPE_CHECKING:
    from nearkin.embedding.model import Model

Loaded = TypeVar("Loaded")

_PIXELS_PER_BATCH = 1 << 19
_MOST_THREADS = 8
_BLANK_GRID = (16, 16)
_BLANK_DEVIATION = 2  # grey levels


@dataclass(frozen=True)
class Encoder:
    """`run` takes uint8 (batch, height, width, 3) and gives unit rows."""

    spec: ModelSpec
    metadata: ModelMetadata
    dim: int
    run: Callable[[Pixels], Vectors]

    @property
    def batch_size(self) -> int:
        return max(8, _PIXELS_PER_BATCH // (self.spec.size[0] * self.spec.size[1]))

    def pixels_of(self, image: ImageLike) -> Pixels:
        return load_pixels(image, self.spec.size, self.spec.resize)

    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        return self.run(np.stack(pixels)) if pixels else np.empty((0, self.dim), np.float32)

    def batches(self, load: Callable[[int], Loaded], count: int) -> Iterator[list[Loaded]]:
        """`load` of each number below `count`. Threads work ahead if there are several batches."""
        size = self.batch_size
        batches = (range(start, min(start + size, count)) for start in range(0, count, size))
        workers = _threads() if count > size else 0
        with closing(prefetched(lambda batch: list(map(load, batch)), batches, workers)) as loaded:
            yield from loaded


def is_blank(pixels: Pixels) -> bool:
    """Whether it is one flat colour, apart from a sensor's noise."""
    coarse = np.asarray(Image.fromarray(pixels).resize(_BLANK_GRID, Image.Resampling.BOX))
    return bool(coarse.reshape(-1, 3).std(0).max() < _BLANK_DEVIATION)


def open_encoder(path: Path, device: str = "auto") -> Encoder:
    if path.suffix == ".onnx":
        return _open_onnx(path)
    from nearkin.embedding.model import load

    return encoder_of(load(path, device=device))


def encoder_of(model: "Model") -> Encoder:
    import torch

    from nearkin.data.transforms.augment import as_float

    module = model.module.eval()

    @torch.no_grad()
    def run(pixels: Pixels) -> Vectors:
        vectors: Vectors = (
            module(as_float(torch.from_numpy(pixels).to(module.device))).cpu().numpy()
        )
        return vectors

    return Encoder(module.spec, model.metadata, model.dim, run)


def save_copy(model: "Model", stem: Path) -> str:
    """Write the model beside a manifest, and return the file's name."""
    from nearkin.models.embedder import Embedder
    from nearkin.models.model_file import save_model

    if isinstance(model.module, Embedder):
        path = stem.with_suffix(".safetensors")
        save_model(path, model.module, model.metadata)
    else:
        path = stem.with_suffix(".onnx")
        with replacing(path) as partial:
            partial.write_bytes(model.module.content)  # type: ignore[arg-type]
    open_encoder(path, "cpu")  # a model with a user's own backbone cannot be opened alone
    return path.name


def _open_onnx(path: Path) -> Encoder:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _threads()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy runs next
    content = path.read_bytes()
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} is damaged ({error}). Restore it from a backup.") from error
    entries = session.get_modelmeta().custom_metadata_map
    spec, metadata = parse_description(path, entries, FORMAT, FORMAT_VERSION)

    def run(pixels: Pixels) -> Vectors:
        vectors: Vectors = session.run([OUTPUT], {INPUT: pixels})[0]
        return vectors

    return Encoder(spec, metadata, run(np.zeros((1, *spec.size, 3), np.uint8)).shape[1], run)


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else min(_MOST_THREADS, own_cores())
