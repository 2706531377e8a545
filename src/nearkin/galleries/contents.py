"""All that a gallery holds, as it passes from one kind of storage into another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nearkin.galleries.backend import Change, Integers, Json, Mask, NewImages, StoredModel

_IMAGES_AT_A_TIME = 4096
_UPLOADS_AT_A_TIME = 16


@dataclass(frozen=True)
class Contents:
    """`images` gives rising ids with each part. See `State` for the numbers."""

    model: StoredModel
    model_file: Path
    calibration: Json | None
    uncalibrated: int
    next_id: int
    images: Iterable[tuple[Integers, NewImages]]
    strangers: Iterable[NewImages]

    def fill(self, change: Change) -> None:
        """For a gallery that has the model, and nothing else yet."""
        for ids, images in self.images:
            change.add(images, ids)
        change.skip_to(self.next_id)
        for strangers in self.strangers:
            change.add_strangers(strangers)
        if self.calibration is not None:
            change.set_calibration(self.calibration, self.uncalibrated)


def parts_that_fit_memory(is_upload: Mask) -> Iterator[slice]:
    """Runs of images, which are shorter where whole files come with them."""
    weights = np.where(is_upload, _IMAGES_AT_A_TIME // _UPLOADS_AT_A_TIME, 1)
    starts = np.flatnonzero(np.diff((weights.cumsum() - 1) // _IMAGES_AT_A_TIME, prepend=-1))
    return map(slice, starts.tolist(), [*starts[1:].tolist(), len(weights)])
