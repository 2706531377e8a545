"""Whether two thumbnails show one photo. A weak model puts a look-alike as near as a copy."""

import io

import numpy as np
from PIL import Image

_SIDE = 24
_MOST_DIFFERENCE = 0.3  # as a share of the pictures' contrast
_LEAST_CONTRAST = 8.0  # of 255


def may_be_one_photo(first: bytes | None, second: bytes | None) -> bool:
    """An image that came as a vector has no thumbnail to say otherwise."""
    if first is None or second is None:
        return True
    small = (Image.open(io.BytesIO(each)).resize((_SIDE, _SIDE)) for each in (first, second))
    pair = np.array([each.convert("RGB") for each in small], np.float32)  # (2, side, side, 3)
    return bool(np.std(pair[0] - pair[1]) <= _MOST_DIFFERENCE * max(_LEAST_CONTRAST, pair.std()))
