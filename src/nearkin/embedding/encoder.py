"""What the loop asks of a network, whether PyTorch or onnxruntime runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.data.images.resizing import Pixels
from nearkin.models.spec import ModelSpec

Vectors = NDArray[np.float32]
Run = Callable[[Any], Vectors]  # takes what `upload` gave

_PIXELS_PER_BATCH = {"cpu": 1 << 19, "mps": 1 << 21, "cuda": 1 << 23}


class Encoder(ABC):
    """From resized images, uint8 (batch, *spec.size, 3), to float32 rows (batch, dim)."""

    spec: ModelSpec
    dim: int
    device: str  # "cpu", "cuda" or "mps"

    @property
    def batch_size(self) -> int:
        height, width = self.spec.size
        return max(8, _PIXELS_PER_BATCH[self.device] // (height * width))

    def __call__(self, pixels: Pixels) -> Vectors:
        """One batch."""
        with self.running(len(pixels)) as run:
            return run(self.upload(pixels))

    def upload(self, pixels: Pixels) -> Any:
        """Move a batch to the device. Loader threads call it while an earlier batch runs."""
        return pixels

    def freeze(self) -> None:  # noqa: B027 (most need nothing)
        """Promise that the weights stay as they are, which can make small batches faster."""

    @abstractmethod
    def running(self, images: int) -> AbstractContextManager[Run]:
        """Gives the function that embeds each batch of so many images."""
