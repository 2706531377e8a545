"""Building a C file of this folder for this CPU, and calling its functions on tensors."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from nearkin.kernels.hardware import cpu_has

# Not -ffast-math, which would hide a diverged run's NaNs and change the whole process's rounding.
_FLAGS = (
    *("-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"),
    *("-fno-math-errno", "-fno-trapping-math"),
    *["-mprefer-vector-width=512"] * cpu_has("avx512_f"),
)


@cache
def can_compile() -> bool:
    """On Linux the kernels share PyTorch's OpenMP threads. Elsewhere they would start their own."""
    return sys.platform == "linux" and shutil.which("cc") is not None


class Library:
    """Calls its functions by name. Each takes the number of threads first."""

    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))

    def __call__(self, name: str, *arguments: Tensor | float | None) -> None:
        """A tensor goes as a pointer, an `int` as `int64_t`, and a `float` as `double`."""
        getattr(self._functions, name)(*map(_as_c, (torch.get_num_threads(), *arguments)))


@cache
def library(source: str, **constants: int) -> Library:
    """It takes under a second, so nothing is kept on disk for machines with other CPUs to find."""
    defined = [f"-D{name}={value}" for name, value in constants.items()]
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        command = ["cc", *_FLAGS, *defined, str(Path(__file__).with_name(source)), "-o", str(built)]
        ran = subprocess.run([*command, "-lm"], capture_output=True, text=True)
        if ran.returncode:
            raise RuntimeError(ran.stderr)
        return Library(built)


def _as_c(value: Tensor | float | None) -> object:
    if isinstance(value, Tensor):
        assert value.is_cpu
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, float):
        return ctypes.c_double(value)
    return ctypes.c_void_p() if value is None else ctypes.c_int64(value)
