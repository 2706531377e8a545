"""Which arithmetic is fast here. Capabilities decide, never timings, so that reruns agree."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from nearkin.errors import NearkinError, require_choice

_NO_MEMORY = re.compile("allocate memory|not enough memory|bad_alloc")

CPU = torch.device("cpu")
FLOAT_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def cpu_has(*features: str) -> bool:
    """Whether the CPU has any of these features, as `torch.cpu.get_capabilities` names them."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature, False) for feature in features)


@cache
def chip_of(device: torch.device) -> int:
    """A GPU's compute capability, such as 86. Triton's interpreter takes the tiles of 90."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return 10 * major + minor


@cache
def has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 products run in hardware. Emulated ones are far slower than float32."""
    if device.type == "cuda":
        return chip_of(device) >= 80
    return device.type == "cpu" and cpu_has("avx512_bf16", "amx_bf16")


def widest_float(device: torch.device) -> torch.dtype:
    """Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve "auto" to the fastest floating-point precision of the device."""
    require_choice("precision", precision, ("auto", *FLOAT_TYPES))
    if precision != "auto":
        return precision
    if has_fast_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


@contextmanager
def if_out_of_memory(advice: str) -> Iterator[None]:
    """Turn running out of memory into an error that says what to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NearkinError(f"The GPU ran out of memory. {advice}") from error
    except (MemoryError, RuntimeError) as error:
        # PyTorch has no class for this error on a CPU.
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        raise NearkinError(f"This machine ran out of memory. {advice}") from error
