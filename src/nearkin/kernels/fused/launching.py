"""Starting a kernel on the GPU that holds its tensors."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *others: Any, **options: Any) -> None:
    """Triton itself uses the current GPU and its stream, wherever the tensors are."""
    with torch.cuda.device_of(first):
        kernel[grid](first, *others, **options)
