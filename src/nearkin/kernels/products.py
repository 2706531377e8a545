"""The matrix product that every tile goes through."""

from functools import cache

import torch
from torch import Tensor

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
