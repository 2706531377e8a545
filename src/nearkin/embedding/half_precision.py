"""Embedding in float16 on a GPU, where that is seen to change nothing that matters."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_LEAST_COSINE = 0.9995


class HalfWhereFaithful:
    """Runs a model. The first batch goes through in both precisions, and decides for the rest.

    bfloat16 is too coarse: a neck magnifies faint features, and their rounding with them.
    """

    def __init__(self, model: Callable[[Tensor], Tensor]) -> None:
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
