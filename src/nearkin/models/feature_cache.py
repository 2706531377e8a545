"""Remembering what a frozen backbone made of each image."""

import hashlib
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor


class FeatureCache:
    """Keyed by the pixels, so that fitting, validation and the report share it unknowingly."""

    def __init__(self, budget_bytes: float) -> None:
        self._budget_bytes = budget_bytes
        self._rows: dict[bytes, Tensor] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # copies of a frozen backbone give the same features

    def __call__(self, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute(images)`, which runs only on images that are new."""
        pixels = (images * 255).round().byte().contiguous().cpu().numpy()
        keys = [hashlib.blake2b(image, digest_size=16).digest() for image in pixels]
        rows = {key: self._rows[key] for key in keys if key in self._rows}
        new = {key: place for place, key in enumerate(keys) if key not in rows}
        if new:
            features = compute(images[list(new.values())]).cpu()
            rows.update(zip(new, features, strict=True))
            if len(self._rows) * features[0].nbytes < self._budget_bytes:
                self._rows.update(rows)
        return torch.stack([rows[key] for key in keys]).to(images.device)
