"""Which results of a search are matches, and how many strangers that lets in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.model import Model
from nearkin.retrieval.searching import Result

_MOST_TRIED = 300  # gallery images
_MOST_COMPARISONS = 10**7
_FEWEST_TRIED = 20


class MatchRule(NamedTuple):
    """Attributes:
    stranger_rate: the share of strangers' photos that would match something.
    names: what a gallery has named each query. Without those, the threshold decides.
    """

    threshold: float | None = None
    stranger_rate: float | None = None
    caution: str | None = None
    names: Sequence[str | None] = ()

    def marked(self, found: Sequence[Sequence[Result]], gallery: Catalog) -> list[list[Result]]:
        def is_match(query: int, result: Result) -> bool | None:
            if self.names:
                return gallery.labels[result.row] == self.names[query]
            return None if self.threshold is None else result.cosine >= self.threshold

        return [
            [each._replace(match=is_match(query, each)) for each in results]
            for query, results in enumerate(found)
        ]


def can_play_strangers(images: int) -> bool:
    """Whether a gallery is small enough to measure the rate on, at every search."""
    return images * _FEWEST_TRIED <= _MOST_COMPARISONS


def by_pair_threshold(
    model: Model, gallery: Catalog | None, vectors: Vectors, threshold: float | None
) -> MatchRule:
    """The one that is given, or else the model's."""
    if threshold is None and vectors.shape[1] == model.dim:  # a prefix has other cosines
        threshold = model.threshold
    if threshold is None:
        return MatchRule()
    rate = None if gallery is None else _measure(model, gallery, vectors, threshold)
    calibration = model.metadata.calibration
    if rate is not None:
        effect = f"expect about {rate:.0%} of strangers to match something"
    elif calibration and threshold == model.threshold:
        rate = 1 - (1 - calibration["false_accept_rate"]) ** len(vectors)
        effect = f"expect up to {rate:.0%} of strangers to match something"
    else:
        effect = "strangers match something far more often"
    caution = (
        f"The threshold is for one pair of images. Against all {len(vectors):,} here, {effect}. "
        "`nearkin eval --gallery` measures that on real strangers."
    )
    return MatchRule(threshold, rate, caution)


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
