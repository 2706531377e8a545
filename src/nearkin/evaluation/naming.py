"""How a gallery's decision does on an evaluation's known queries and strangers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.images.decoding import Unreadable
from nearkin.embedding.model import Model
from nearkin.galleries.backend import NO_ID, Integers, Mask, Vectors
from nearkin.galleries.deciding.calibrating import Calibrator
from nearkin.galleries.deciding.calibration import DEFAULT_RATE, Basis, Calibration, Precedent
from nearkin.galleries.deciding.judging import Details, Judge
from nearkin.galleries.deciding.matchers import IndexMatcher
from nearkin.galleries.deciding.pools import MOST_POOLED
from nearkin.galleries.deciding.unenrolled import stage_of
from nearkin.galleries.deciding.weighing import part_of
from nearkin.galleries.embedded import EnrolledVectors
from nearkin.galleries.naming import Photos, name_photos
from nearkin.matching.reading import features_of
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.strangers import Outcomes, Shares, find_strangers
from nearkin.progress import log
from nearkin.records import inline
from nearkin.retrieval.weights import GalleryDetails
from nearkin.seeds import generator

_MOST_ASKED = 5000  # known queries, and as many strangers
_MOST_MATCHED = 1000  # the same, where details count


@dataclass(frozen=True, kw_only=True)
class DecisionMetrics:
    """The counts are of what was used, which `is_sample` if there was more."""

    false_accept_rate: float
    basis: Basis
    with_details: bool
    shares: Shares = inline()
    queries: int
    strangers: int
    gallery_images: int
    is_sample: bool


class Namer(NamedTuple):
    """`rows` are the gallery's that it knows. `name` is as `name_photos`."""

    calibration: Calibration
    name: Callable[[Photos], Indices]
    rows: Integers
    is_sample: bool = False


def enrolled_namer(gallery: EnrolledVectors, match_details: bool) -> Namer:
    name = partial(gallery.name_photos, match_details=match_details)
    return Namer(gallery.calibration, name, np.arange(len(gallery.vectors())))


def unenrolled_namer(
    model: Model, gallery: Catalog, vectors: Vectors, details: GalleryDetails | None
) -> Namer:
    """As if the images were enrolled; of very many, those of some identities."""
    stage = stage_of(gallery, vectors, model.metadata.trained_classes)
    if is_sample := len(stage.enrolled()) > MOST_POOLED:
        stage = part_of(stage, MOST_POOLED, MOST_POOLED)
    rows, identities, *_ = stage.pool
    is_whole = vectors.shape[1] == model.dim  # a prefix has other cosines
    precedent = Precedent.of(model.metadata) if is_whole else Precedent()
    calibrator = Calibrator(stage, DEFAULT_RATE, precedent)
    calibration = calibrator.calibration
    if details:
        index = details.index.keeping(np.isin(np.arange(len(gallery)), rows))
        matcher = IndexMatcher(index, rows, identities)
        try:
            calibration = calibrator.with_details(matcher).calibration
        except Unreadable as error:  # an `embed` folder outlasts its images
            log.warning(f"The decision goes without details, as fitting them takes images. {error}")

    def name(photos: Photos) -> Integers:
        of_photos = partial(features_of, photos.catalog.image)
        weight = details.weight.value if details else 0.0
        matching = Details(of_photos, lambda: matcher, lambda: weight) if details else None
        judge = Judge(stage, calibration, details=matching)
        return name_photos(judge, photos, np.arange(len(gallery)))

    return Namer(calibration, name, rows, is_sample)


def measure_decision(
    namer: Namer, model: Model, queries: Catalog, comparison: Comparison, is_scored: Mask
) -> DecisionMetrics:
    """A query does not see the images that the comparison leaves out for it."""
    calibration = namer.calibration
    if doubt := calibration.doubt():
        log.warning(f"In a gallery of these images: {doubt}")
    asked, searched = comparison.labels
    is_stranger = find_strangers(comparison)
    is_known = is_scored & np.isin(asked, searched[namer.rows])
    most = _MOST_MATCHED if calibration.detailed else _MOST_ASKED
    random = generator("queries to name")
    drawn = [random.permutation(np.flatnonzero(kind))[:most] for kind in (is_known, is_stranger)]
    rows = np.sort(np.concatenate(drawn))
    hidden = [comparison.left_out(row).astype(np.int64) for row in rows]
    named = namer.name(Photos(model, queries.take(rows), comparison.queries.numpy()[rows], hidden))
    outcomes = Outcomes(
        asked[rows], is_stranger[rows], is_known[rows], is_right=searched[named] == asked[rows]
    )
    return DecisionMetrics(
        false_accept_rate=calibration.false_accept_rate,
        basis=calibration.basis,
        with_details=calibration.detailed is not None,
        shares=outcomes.shares(is_accepted=named != NO_ID),
        queries=len(drawn[0]),
        strangers=len(drawn[1]),
        gallery_images=len(namer.rows),
        is_sample=namer.is_sample or len(rows) < int((is_scored | is_stranger).sum()),
    )
