"""Keeping the C library from giving working memory back between uses."""

from functools import cache

import numpy as np


@cache
def let_malloc_keep_tiles() -> None:
    """glibc gives freed tiles back to the system until it has seen a larger block freed."""
    np.empty(30 << 20, np.uint8)  # never touched, so it costs nothing
