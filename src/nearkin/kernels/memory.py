"""Large CPU buffers without the page faults, which can cost as much as the arithmetic."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_HUGE_PAGE_BYTES = 1 << 22


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor. NumPy asks Linux for huge pages, and PyTorch does not."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    return _as_tensor(np.empty(size, np.uint8), shape, dtype)


class Recycler:
    """Like `allocate`, but lends the same memory again once no tensor refers to it."""

    def __init__(self) -> None:
        self._memory: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._loan: weakref.ref[NDArray[np.uint8]] | None = None

    def __call__(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        is_lent = self._loan is not None and self._loan() is not None
        if is_lent or device.type != "cpu" or size < _HUGE_PAGE_BYTES:
            return allocate(shape, dtype, device)
        if len(self._memory) < size:
            self._memory = np.empty(size + size // 16, np.uint8)  # samples vary a little in size
        loan = self._memory[:size]  # the tensor's storage keeps this view alive
        self._loan = weakref.ref(loan)
        return _as_tensor(loan, shape, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, ()  # a copy starts empty


def _as_tensor(memory: NDArray[np.uint8], shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    strides = torch.empty(shape, device="meta").stride()
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)  # not a view, for autograd
