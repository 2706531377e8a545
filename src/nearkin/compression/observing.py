"""Running a model to see what its layers take and give."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

Hooks = Iterable[tuple[Any, Callable[..., None]]]  # each module, with its function


@contextmanager
def evaluating(model: nn.Module, before: Hooks = (), after: Hooks = ()) -> Iterator[None]:
    """Evaluation mode, with hooks on some modules. Afterwards each has its own mode again."""
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for module, hook in before:
            stack.enter_context(module.register_forward_pre_hook(hook))
        for module, hook in after:
            stack.enter_context(module.register_forward_hook(hook))
        model.eval()
        yield
