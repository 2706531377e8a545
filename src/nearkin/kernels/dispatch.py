"""Whether a Triton or C kernel may stand in for the PyTorch path.

By default each is checked at its first use. NEARKIN_KERNELS=torch never uses one.
NEARKIN_KERNELS=triton or =c always uses that kind, unchecked; Triton on a CPU needs
TRITON_INTERPRET=1.
"""

import os
from collections.abc import Callable, Hashable, Iterable

import torch
from torch import Tensor

from nearkin.errors import require_choice
from nearkin.kernels.native.compiling import can_compile
from nearkin.progress import log

_C_FROM_VALUES = 1 << 21
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}

_passed: set[Hashable] = set()
_failed: set[tuple[str, torch.device]] = set()


def uses_triton(
    name: str, device: torch.device, variant: Hashable, check: Callable[[], bool]
) -> bool:
    """`check` runs this variant of the kernel and the PyTorch path, and says whether they agree."""
    if (mode := _mode()) != "auto":
        return mode == "triton"
    return _has_triton_target(device) and _passes("Triton", name, device, variant, check)


def uses_c(
    name: str,
    table: Tensor,
    variant: Hashable,
    check: Callable[[], bool],
    is_large: bool | None = None,
) -> bool:
    """The same for a kernel that walks `table`. Only work that `is_large` repays compiling.

    By default the table's size says whether it is.
    """
    if not (table.is_cpu and table.is_contiguous() and table.dtype == torch.float32):
        return False
    if (mode := _mode()) != "auto":
        return mode == "c"
    is_large = table.numel() >= _C_FROM_VALUES if is_large is None else is_large
    return is_large and can_compile() and _passes("C", name, table.device, variant, check)


def _mode() -> str:
    mode = os.environ.get("NEARKIN_KERNELS") or "auto"
    require_choice("NEARKIN_KERNELS", mode, ("auto", "torch", "triton", "c"))
    return mode


def _passes(
    language: str, name: str, device: torch.device, variant: Hashable, check: Callable[[], bool]
) -> bool:
    if (name, device) in _failed:
        return False
    if (name, device, variant) not in _passed:
        try:
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                problem = None if check() else "disagrees with PyTorch"
        except Exception as error:  # from importing, compiling or launching; they share no base
            problem = f"cannot run ({type(error).__name__}: {str(error).strip()[-200:]})"
        if problem:
            log.warning(
                f"The {language} kernel for {name} {problem}, so PyTorch takes over on {device}."
            )
            _failed.add((name, device))
            return False
        _passed.add((name, device, variant))
    return True


def failed_kernels(device: torch.device) -> list[str]:
    """Those that PyTorch has had to take over from."""
    return sorted(name for name, place in _failed if place == device)


def _has_triton_target(device: torch.device) -> bool:
    return device.type == "cuda"


def agree(found: Iterable[Tensor], expected: Iterable[Tensor], dtype: torch.dtype) -> bool:
    """Whether results differ by no more than products in this precision explain."""
    return all(
        bool((ours - theirs).norm() <= _TOLERANCES[dtype] * theirs.norm())
        for ours, theirs in zip(found, expected, strict=True)
    )


def samples(device: torch.device, *shapes: tuple[int, ...]) -> list[Tensor]:
    """Fixed random tensors to check a kernel on. They leave the global generator alone."""
    source = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=source).to(device) for shape in shapes]
