"""Whether the Triton kernels fit each chip: python benchmarks/kernel_limits.py

It compiles them, which needs no GPU.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource

from harness import print_row
from nearkin.kernels.fused import nearest, rows, softmax

# The most that one block may use, from the CUDA programming guide.
SHARED_BYTES = {
    75: 65_536,
    80: 166_912,
    86: 101_376,
    89: 101_376,
    90: 232_448,
    100: 232_448,
    120: 101_376,
}
MUST_NOT_SPILL = 90
TYPE_NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
SOFTMAX = (softmax.forward_kernel, softmax.embedding_gradient_kernel, softmax.row_gradient_kernel)

Case = tuple[Any, torch.dtype, dict[str, Any]]


def cases(chip: int, dims: tuple[int, ...]) -> Iterator[Case]:
    half = torch.bfloat16 if chip >= 80 else torch.float16
    for dim in dims:
        for dtype in (half, torch.float32):
            if dtype != torch.float16:
                yield nearest.nearest_kernel, dtype, {"DIM": dim, **nearest.configuration(dtype)}
            for kernel in SOFTMAX:
                owns = kernel is softmax.row_gradient_kernel
                yield kernel, dtype, softmax.configuration(dim, dtype, chip, owns_classes=owns)
        yield softmax.gather_kernel, half, {"DIM": dim, "PADDED": dim, "ROWS": 8}
        yield rows.sgd_kernel, torch.float32, {"WIDTH": dim, "HAS_MOMENTUM": True, "BLOCK": 1024}
        yield rows.adamw_kernel, torch.float32, {"WIDTH": dim, "BLOCK": 1024}


def compile_for(chip: int, kernel: Any, dtype: torch.dtype, options: dict[str, Any]) -> Any:
    launch = {name: options[name] for name in ("num_warps", "num_stages") if name in options}
    constants = {name: value for name, value in options.items() if name not in launch}
    operands = "points embeddings units" + " table" * (kernel is nearest.nearest_kernel)
    kinds = {
        f"*{TYPE_NAMES[dtype]}": operands,
        "*i64": "labels rows targets",
        "i32": "point_count center_count batch count run",
        "fp32": "scale ceiling lr momentum decay eps mean_rate square_rate",
        "constexpr": " ".join(constants),
    }
    known = {name: kind for kind, names in kinds.items() for name in names.split()}
    signature = {name: known.get(name, "*fp32") for name in kernel.arg_names}
    # A launch tells the compiler which pointers are aligned, and it then buffers more loads.
    pointers = [place for place, kind in enumerate(signature.values()) if kind[0] == "*"]
    aligned = {(place,): [["tt.divisibility", 16]] for place in pointers}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", chip, 32), launch)


def spilled_bytes(built: Any, chip: int) -> int:
    """Only the assembler knows, so it runs again and is asked."""
    assembly = built.asm["ptx"]
    target = re.findall(r"\.target (\w+)", assembly)[0]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.ptx")).write_text(assembly)
        command = [get_ptxas(chip).path, "-v", f"--gpu-name={target}", path]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return int(re.findall(r"(\d+) bytes spill stores", said.stderr)[0])


def fits(chip: int, dims: tuple[int, ...]) -> bool:
    shared, spilled = [], []
    for case in cases(chip, dims):
        built = compile_for(chip, *case)
        shared.append(built.metadata.shared)
        if chip == MUST_NOT_SPILL:
            spilled.append(spilled_bytes(built, chip))
    print_row(f"sm_{chip}", f"{max(shared):,}", f"{SHARED_BYTES[chip]:,}", max(spilled, default=""))
    return max(shared) <= SHARED_BYTES[chip] and not any(spilled)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, nargs="+", choices=SHARED_BYTES, default=SHARED_BYTES)
    parser.add_argument("--dims", type=int, nargs="+", default=(128, 256, 512))
    given = parser.parse_args()
    print_row("Chip", "Most shared bytes used", "Limit", "Most bytes spilled")
    verdicts = [fits(chip, given.dims) for chip in given.chips]
    sys.exit(not all(verdicts))
