"""Checking vectors, and scaling them to length 1. It needs no PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import InputError, require
from nearkin.kernels.spans import spans


def unit_copy(name: str, array: NDArray[Any]) -> NDArray[np.float32]:
    """A float32 copy with unit rows. Raises for a wrong shape, or a row that is not finite."""
    require(
        array.ndim == 2 and array.size and array.dtype.kind in "fiub",
        f"The {name} must be numbers of shape (count, width); got {array.dtype} {array.shape}.",
    )
    units = np.empty(array.shape, np.float32)
    for span in spans(len(array), 4096):
        rows = array[span].astype(np.float64)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        if not np.isfinite(norms).all():
            row = span.start + np.flatnonzero(~np.isfinite(norms))[0]
            raise InputError(f"Row {row} of the {name} is not finite. Has the model diverged?")
        units[span] = rows / np.where(norms > 0, norms, 1)
    return units
