"""Gradient checkpointing: a backbone's blocks run again in the backward pass, to save memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nearkin.errors import require

_LISTS = (nn.Sequential, nn.ModuleList)


class Recomputer:
    """`modes` gives the context of the first pass, which the second needs too."""

    def __init__(
        self, backbone: nn.Module, modes: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        self._modes = modes
        self._forwards = {block: self._recomputed(block) for block in _blocks_of(backbone)}
        require(
            self._forwards,
            "--gradient-checkpointing needs a backbone whose blocks are in a Sequential or a "
            "ModuleList. Leave it out.",
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Around a forward pass only, so that copies and saved models are plain."""
        for block, forward in self._forwards.items():
            block.forward = forward
        try:
            yield
        finally:
            for block in self._forwards:
                del block.forward

    def _recomputed(self, block: nn.Module) -> Callable[..., Any]:
        plain = block.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():  # which itself updates the statistics only once
                return checkpoint(plain, *args, use_reentrant=False, **kwargs)
            passes = iter([plain, again])
            return checkpoint(
                lambda *inputs: next(passes)(*inputs, **kwargs), *args, use_reentrant=False
            )

        def again(*args: Any, **kwargs: Any) -> Any:
            # Running statistics must not count the batch twice.
            spares = {name: buffer.clone() for name, buffer in block.named_buffers()}
            with self._modes():
                return torch.func.functional_call(block, spares, args, kwargs)

        return forward


def _blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The members of its lists of layers; or their members, where they are whole stages."""
    for child in module.children():
        is_stage = any(map(_repeats_a_block, child.modules()))
        if isinstance(module, _LISTS) and _is_composite(child) and not is_stage:
            yield child
        else:
            yield from _blocks_of(child)


def _is_composite(module: nn.Module) -> bool:
    has_layers = any(next(child.parameters(), None) is not None for child in module.children())
    return has_layers and not isinstance(module, nn.ModuleList)


def _repeats_a_block(module: nn.Module) -> bool:
    kinds = [type(child) for child in module.children() if _is_composite(child)]
    return isinstance(module, _LISTS) and len(set(kinds)) < len(kinds)
