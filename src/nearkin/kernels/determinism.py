"""Which of PyTorch's algorithms a run allows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from nearkin.errors import InputError

_REFUSAL = " does not have a deterministic implementation"


@contextmanager
def algorithms(cudnn_benchmark: bool, deterministic: bool) -> Iterator[None]:
    """The caller's own choices return after the block."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = cudnn_benchmark and not deterministic
        if deterministic:
            stack.enter_context(_deterministic())
        yield


@contextmanager
def _deterministic() -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as cuBLAS's manual asks
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        operation, is_refusal, _ = str(error).partition(_REFUSAL)
        if not is_refusal:
            raise
        raise InputError(
            f"This model needs {operation}, which PyTorch cannot repeat bit for bit on this "
            "device. Leave out --deterministic."
        ) from error
    finally:
        torch.set_deterministic_debug_mode(before)
