"""Attention for training on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MOST_PLAIN_TOKENS = 128  # plain attention keeps tokens² weights for its backward pass


class QuickAttention(TorchFunctionMode):
    """PyTorch's fused attention has a slow backward pass in bf16, and so runs in float32.

    On few tokens, two plain bf16 products are quicker still.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is not F.scaled_dot_product_attention:
            return function(*args, **kwargs)
        has_options = any(isinstance(value, Tensor) or value for value in kwargs.values())
        if len(args) == 3 and not has_options and args[1].shape[-2] <= _MOST_PLAIN_TOKENS:
            return _plain_attention(*args)
        with torch.autocast("cpu", enabled=False):
            return function(*map(_widened, args), **{k: _widened(v) for k, v in kwargs.items()})


def _plain_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    weights: Tensor = scores.softmax(-1, dtype=torch.float32).to(values.dtype)
    return weights @ values


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
