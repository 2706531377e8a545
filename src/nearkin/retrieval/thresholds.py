"""What a threshold for one pair of images does against a whole gallery."""

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.model import Model

_MOST_TRIED = 300  # gallery images
_MOST_COMPARISONS = 10**7
_FEWEST_TRIED = 20


def can_play_strangers(images: int) -> bool:
    """Whether a gallery is small enough to measure the rate on, at every search."""
    return images * _FEWEST_TRIED <= _MOST_COMPARISONS


def expect_strangers(
    model: Model, gallery: Catalog | None, vectors: Vectors, threshold: float
) -> tuple[float | None, str]:
    """The share of strangers' photos that would match something, and a sentence that says so."""
    opening = f"The threshold is for one pair of images. Against all {len(vectors):,} here,"
    advice = "`nearkin eval --gallery` measures that on real strangers."
    rate = None if gallery is None else _measure(model, gallery, vectors, threshold)
    if rate is not None:
        return rate, f"{opening} expect about {rate:.0%} of strangers to match something. {advice}"
    calibration = model.metadata.calibration
    if calibration is None or threshold != model.threshold:
        return None, f"{opening} strangers match something far more often. {advice}"
    rate = 1 - (1 - calibration["false_accept_rate"]) ** len(vectors)
    return rate, f"{opening} expect up to {rate:.0%} of strangers to match something. {advice}"


def _measure(model: Model, gallery: Catalog, vectors: Vectors, threshold: float) -> float | None:
    """Each identity in turn plays the stranger. Trained ones would flatter the rate."""
    codes = gallery.labels.codes
    count = min(_MOST_TRIED, _MOST_COMPARISONS // len(gallery))
    if gallery.num_classes < 2 or count < _FEWEST_TRIED or (codes == MISSING).any():
        return None
    if model.metadata.trained_classes.among(gallery.labels.names).any():
        return None
    rows = np.array(gallery.spread(count))
    is_other = codes[rows, None] != codes
    return float(
        ((vectors[rows] @ vectors.T >= threshold) & is_other).any(1).mean(dtype=np.float32)
    )
