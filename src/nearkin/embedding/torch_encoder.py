"""Running a PyTorch module on resized images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.data.images.resizing import Pixels
from nearkin.data.transforms.augment import as_float
from nearkin.embedding.encoder import Encoder, Run, Vectors
from nearkin.kernels.copying import upload_batch
from nearkin.kernels.hardware import CPU, if_out_of_memory
from nearkin.kernels.packed_convolutions import pack_convolutions
from nearkin.kernels.products import quick_dense_layers
from nearkin.models.embedder import ImageModel
from nearkin.seeds import generator

Stage = Callable[[Tensor], Tensor]

_HALF_FROM_BATCHES = 8  # with fewer, trying it costs more than it saves
_LEAST_COSINE = 0.9995


class TorchEncoder(Encoder):
    """With a `stage` of the module, such as its pooled features, the rows are that one's output."""

    def __init__(self, module: ImageModel, stage: Stage | None = None) -> None:
        self.module = module
        self.spec = module.spec
        self.dim = module.dim
        self.device = module.device.type
        self._stage = stage or module

    def upload(self, pixels: Pixels) -> Tensor:
        return upload_batch(pixels, self.module.device)

    def freeze(self) -> None:
        if self.device == "cpu":
            noise = generator("freeze").integers(0, 256, (2, *self.spec.size, 3), np.uint8)
            pack_convolutions(self.module.eval(), as_float(self.upload(noise)))

    @contextmanager
    def running(self, images: int) -> Iterator[Run]:
        self.module.eval()
        stage = self._stage
        if self.device == "cuda" and images >= _HALF_FROM_BATCHES * self.batch_size:
            stage = _HalfWhereFaithful(stage)

        @torch.no_grad()
        def run(pixels: Tensor) -> Vectors:
            with quick_dense_layers(pixels.device):
                vectors: Vectors = stage(as_float(pixels)).cpu().numpy()
            return vectors

        with if_out_of_memory("Lower --size, or use a smaller model or another --device."):
            yield run


def device_beside(encoder: Encoder) -> torch.device:
    """Where PyTorch should work on an encoder's vectors."""
    return encoder.module.device if isinstance(encoder, TorchEncoder) else CPU


class _HalfWhereFaithful:
    """Runs a model in float16 if the first batch, which goes through in both precisions, allows.

    bfloat16 is too coarse: a neck magnifies faint features, and their rounding with them.
    """

    def __init__(self, model: Stage) -> None:
        self._model = model
        self._is_faithful: bool | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._is_faithful is None:
            exact = self._model(images)
            cosines = F.cosine_similarity(exact, self._in_half(images))
            self._is_faithful = bool(cosines.min() >= _LEAST_COSINE)
            return exact
        if self._is_faithful and (output := self._in_half(images)).isfinite().all():
            return output
        return self._model(images)

    def _in_half(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.float16):
            return self._model(images).float()
