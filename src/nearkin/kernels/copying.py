"""Moving tensors to a GPU without making the host wait for the work that is queued there."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    """For the small tensors of a step. The copy takes its turn in the GPU's queue."""
    if device.type != "cuda" or not values.is_cpu or not values.numel():
        return values.to(device, non_blocking=device.type == "cuda")
    return values.pin_memory().to(device, non_blocking=True)


def upload_batch(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Called in a loader thread, it copies beside the queue, while the GPU goes on computing."""
    if device.type != "cuda":
        return torch.from_numpy(pixels).to(device)
    with torch.cuda.device(device), torch.cuda.stream(stream := _copying_stream(device)):
        moved = upload(torch.from_numpy(pixels), device)
    stream.synchronize()
    moved.record_stream(torch.cuda.default_stream(device))
    return moved


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
