"""The matrix product that every tile goes through."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nearkin.kernels.hardware import cpu_has

# oneDNN compiles a kernel for each new shape, which takes most of a millisecond, and
# k-means meets a new shape in every cell.
_LEAST_ONEDNN_WORK = 1 << 27  # multiply-adds


def row_products(
    left: Tensor, right: Tensor, *, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """`left @ right.T + bias` by the fastest route. Use the result: `out` is only an offer."""
    plain_float = left.dtype == torch.float32 and left.device.type == "cpu"
    if plain_float and len(left) * right.numel() >= _LEAST_ONEDNN_WORK and _onednn_is_faster():
        return _onednn_products(left, right, bias)
    if bias is None:
        return torch.mm(left, right.T, out=out)
    return torch.addmm(bias, left, right.T, out=out)


def quick_dense_layers(device: torch.device) -> AbstractContextManager[Any]:
    """Within it, float32 dense layers that need no gradient go through `row_products`."""
    return _DenseLayers() if device.type == "cpu" and _onednn_is_faster() else nullcontext()


class _DenseLayers(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        if function is F.linear and is_plain:
            return _dense(*args, **kwargs or {})
        return function(*args, **kwargs or {})


def _dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = row_products(input.reshape(-1, input.shape[-1]), weight, bias=bias)
    return rows.view(*input.shape[:-1], len(weight))


def _onednn_products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    products: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return products


@cache
def _onednn_is_faster() -> bool:
    """MKL leaves AVX-512 unused on AMD, the only maker with SSE4a. oneDNN does not."""
    return cpu_has("sse4a") and cpu_has("avx512_f") and _onednn_works()


def _onednn_works() -> bool:
    """The operator is private, so check it on every layout that callers use."""
    left, right = torch.arange(70.0).view(2, 5, 7).sin()
    try:
        return all(
            torch.allclose(_onednn_products(a, b), a @ b.T, atol=1e-5)
            for a, b in [(left, right), (left.T, right.T), (left.T.contiguous(), right.T)]
        )
    except (AttributeError, RuntimeError):
        return False
