"""Detecting in each image of a catalog."""

from collections.abc import Iterator
from contextlib import closing

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import Pixels
from nearkin.data.images.viewing import as_viewed
from nearkin.data.storage.retries import retried
from nearkin.detection.detections import Detections
from nearkin.detection.detector import Detector
from nearkin.progress import progress

_MOST_READERS = 4  # each holds a whole decoded photo


def detect_in_catalog(
    detector: Detector, catalog: Catalog, threshold: float | None = None
) -> Iterator[tuple[int, Detections]]:
    """Each readable record's index and things. Threads decode while the detector runs."""
    least = detector.threshold if threshold is None else threshold

    @retried
    def read(index: int) -> tuple[Pixels, tuple[int, int]] | None:
        try:
            with open_image(catalog.image(index)) as image:
                upright = as_viewed(image)
                return detector.framing.scaled(upright), upright.size
        except Unreadable as error:
            catalog.skip(index, error.reason)
            return None

    readers = min(_MOST_READERS, default_workers())
    with (
        closing(prefetched(read, range(len(catalog)), readers)) as frames,
        progress("Detecting", len(catalog)) as advance,
    ):
        for index, frame in enumerate(frames):
            if frame is not None:
                yield index, detector.detect_scaled(*frame, least)
            advance()
