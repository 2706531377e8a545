"""What an image processor does to colours, found by running it.

Its file does not say all. MobileViT's swaps red and blue and does not normalise, and EfficientNet's
divides by the deviation twice.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nearkin.errors import require
from nearkin.models.backbones.base import Preprocessing

_COLOURS = ("#000", "#f00", "#0f0", "#00f")
_TOLERANCE = 1e-4


def colour_corrections(name: str, folder: Path, declared: Preprocessing) -> dict[str, Any]:
    """The entries of a description's "processor" that differ from what its file declares."""
    try:
        black, *primaries = _processed_colours(folder)
    except Exception:  # it needs its own code, or gives no plain image; the errors share no base
        return {}
    gains = np.stack(primaries) - black  # (channel in, channel out)
    corrections: dict[str, Any] = {}
    if not _is_diagonal(gains):
        gains, black = gains[:, ::-1], black[::-1]
        corrections["is_bgr"] = True
    require(
        _is_diagonal(gains),
        f"The image processor of {name} mixes the colours, which nearkin cannot do. Choose another "
        "backbone.",
    )
    std = 1 / gains.diagonal()
    mean = 0 - black * std
    if not np.allclose([mean, std], [declared.mean, declared.std], atol=_TOLERANCE):
        corrections["image_mean"], corrections["image_std"] = np.round([mean, std], 6).tolist()
        corrections["do_normalize"] = True
    return corrections


def _processed_colours(folder: Path) -> Any:
    """(colours, channels)."""
    from transformers import AutoImageProcessor

    load: Any = AutoImageProcessor.from_pretrained
    processor = load(folder, trust_remote_code=False)
    images = [Image.new("RGB", (8, 8), colour) for colour in _COLOURS]
    output = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt")
    corners = output["pixel_values"][:, :, 0, 0]
    return corners.double().numpy().reshape(len(_COLOURS), 3)


def _is_diagonal(gains: Any) -> bool:
    return bool(np.array_equal(abs(gains) > _TOLERANCE, np.eye(3, dtype=bool)))
