"""A quicker start for the processes that nearkin owns."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_torch() -> Iterator[None]:
    """Hide what the block makes from the garbage collector, unless PyTorch is loaded already.

    Its import makes objects that last as long as the process, and scanning them as they pile up
    and again at exit takes seconds.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
