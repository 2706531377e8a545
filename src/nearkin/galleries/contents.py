"""All that a gallery holds, as it passes from one kind of storage into another."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nearkin.galleries.backend import (
    ATTACHMENTS,
    Change,
    Integers,
    Json,
    Mask,
    NewImages,
    StoredModel,
    View,
)
from nearkin.galleries.nearest import in_chunks
from nearkin.progress import progress

Parts = Iterable[tuple[Integers, NewImages]]

_IMAGES_AT_A_TIME = 4096
_UPLOADS_AT_A_TIME = 16


@dataclass(frozen=True)
class Contents:
    """All but its history, and any other model. See `State` for the numbers.

    Attributes:
        images: by rising ids, with those that are `binned`.
        records: by identity.
    """

    model: StoredModel
    model_file: Path
    calibration: Json | None
    uncalibrated: int
    next_id: int
    images: Parts
    strangers: Parts
    review: Parts = ()
    binned: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    records: Iterable[Mapping[int, Json | None]] = ()
    detector_file: Path | None = None

    @classmethod
    def of(cls, view: View) -> "Contents":
        """They are read as they are used, so the view must last until then."""
        state, kept = view.state, np.union1d(view.ids(), view.pile("bin"))
        return cls(
            model=state.model,
            model_file=view.model_file(),
            calibration=view.calibration(),
            uncalibrated=state.uncalibrated,
            next_id=state.next_id,
            images=parts_of(view, kept),
            strangers=parts_of(view, view.pile("strangers")),
            review=parts_of(view, view.pile("review")),
            binned=view.pile("bin"),
            records=_records(view, np.unique(view.identities(kept))),
            detector_file=view.detector_file(),
        )

    def fill(self, change: Change) -> None:
        """For a gallery that has the model, and nothing else yet."""
        for ids, images in self.images:
            change.add(images, ids)
            change.set_binned(np.intersect1d(ids, self.binned), True)
        change.skip_to(self.next_id)
        for ids, images in self.strangers:
            change.set_aside("strangers", images, ids)
        for ids, images in self.review:
            change.set_aside("review", images, ids)
        for records in self.records:
            change.set_records(records)
        change.set_detector(self.detector_file)
        if self.calibration is not None:
            change.set_calibration(self.calibration, self.uncalibrated)


def parts_of(view: View, ids: Integers) -> Parts:
    with progress("Copying", len(ids)) as advance:
        for span in parts_that_fit_memory(view.has("upload", ids) | view.has("details", ids)):
            own = ids[span]
            attachments = {kind: view.attachments(kind, own) for kind in ATTACHMENTS}
            yield own, NewImages(view.entries(own), view.vectors(own), attachments)
            advance(len(own))


def _records(view: View, identities: Integers) -> Iterator[dict[int, Json | None]]:
    for chunk in in_chunks(identities):
        records = zip(chunk.tolist(), view.records(chunk), strict=True)
        yield {identity: record for identity, record in records if record is not None}


def parts_that_fit_memory(is_upload: Mask) -> Iterator[slice]:
    """Runs of images, which are shorter where whole files come with them."""
    weights = np.where(is_upload, _IMAGES_AT_A_TIME // _UPLOADS_AT_A_TIME, 1)
    starts = np.flatnonzero(np.diff((weights.cumsum() - 1) // _IMAGES_AT_A_TIME, prepend=-1))
    return map(slice, starts.tolist(), [*starts[1:].tolist(), len(weights)])
