"""The decision of a gallery that is never stored: a run's held-out images, or those of `eval`."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.data.images.resizing import load_thumbnail
from nearkin.galleries.backend import Vectors
from nearkin.galleries.deciding.calibrating import Calibrator, DetailsTrial
from nearkin.galleries.deciding.calibration import DEFAULT_RATE, Calibration, Precedent
from nearkin.galleries.deciding.pools import Pool
from nearkin.galleries.deciding.stages import MemoryStage
from nearkin.galleries.deciding.weighing import part_of, try_in_memory, weigh_details
from nearkin.matching.features import side_of
from nearkin.matching.reading import features_of
from nearkin.models.trained_classes import TrainedClasses
from nearkin.progress import progress

_MOST_HELD_OUT = 10_000  # images
_MOST_MATCHED = 600  # images
_FEWEST_EACH = 20  # of an identity, when only some images are matched
_SIZED = 9  # images, to learn how large they are
_SIZED_UP_TO = 192  # pixels


def stage_of(images: Catalog, vectors: Vectors, trained: TrainedClasses) -> MemoryStage:
    """The labelled images. An image's id is its row."""
    labels, groups = (each.codes.astype(np.int64) for each in (images.labels, images.groups))
    pool = Pool(np.arange(len(images)), labels, groups - MISSING, vectors)  # group 0 is none
    is_new = ~trained.among(images.labels.names) & trained.is_complete
    return MemoryStage(
        pool.take(labels != MISSING) if MISSING in labels else pool,
        np.flatnonzero(is_new),
        partial(features_of, images.image),
    )


def calibrate_held_out(
    images: Catalog, vectors: Vectors, trained: TrainedClasses
) -> Calibration | None:
    """What a model stores, or None if too few identities are new to it. It refers to no image."""
    whole = stage_of(images, vectors, trained)
    new = whole.pool.take(whole.are_new(whole.pool.identities))
    if not len(new.ids):
        return None
    stage = part_of(MemoryStage(new, new.identities, whole.features), _MOST_HELD_OUT)
    calibrator = Calibrator(stage, DEFAULT_RATE, Precedent())
    calibration = calibrator.calibration
    if calibration.basis != "identities":
        return None
    trials: list[DetailsTrial] = []

    def measure() -> DetailsTrial:
        trials.append(_try_details(stage))
        return trials[0]

    finding = weigh_details(calibrator, _typical_side(images), Precedent(), measure)
    if finding.counts:
        calibration = _with_details_of(trials[0].calibration, calibration)
    return replace(calibration, details_reason=finding.reason, yardstick=None, suspects=[])


def _try_details(stage: MemoryStage) -> DetailsTrial:
    """On fewer images of each identity rather than on few identities, which play the strangers."""
    part = part_of(stage, _MOST_MATCHED, max(_FEWEST_EACH, _MOST_MATCHED // stage.labels))
    ids = part.enrolled()
    found = {}
    with progress("Finding details", len(ids)) as advance:
        for number, features in zip(ids.tolist(), part.features(ids), strict=True):
            found[number] = features
            advance()
    part = MemoryStage(part.pool, part.pool.identities, lambda ids: (found[each] for each in ids))
    return try_in_memory(part, Calibrator(part, DEFAULT_RATE, Precedent()))


def _with_details_of(part: Calibration, whole: Calibration) -> Calibration:
    """The tables of one calibration are all for the same number of identities."""
    factor = (whole.enrolled_labels - 1) / (part.enrolled_labels - 1)
    detailed = part.detailed and part.detailed.among_more(factor)
    return replace(whole, detailed=detailed, outlook=part.outlook, named_right=part.named_right)


def _typical_side(images: Catalog) -> float:
    thumbnails = (load_thumbnail(images.image(row), _SIZED_UP_TO) for row in images.spread(_SIZED))
    return float(np.median([side_of(each.size) for each in thumbnails]))
