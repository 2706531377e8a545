"""How much details count beside the cosine, settled without the queries that it will rank."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.errors import require
from nearkin.inference.details import index_catalog, match_all
from nearkin.inference.grouping import with_capture_days
from nearkin.inference.scoring import compare
from nearkin.matching.features import Features
from nearkin.matching.fusion import DEFAULT_WEIGHT, Evidence, fit_weight, probing
from nearkin.matching.index import DetailIndex
from nearkin.metrics.comparison import Codes, Comparison
from nearkin.models.metadata import ModelMetadata
from nearkin.progress import log
from nearkin.seeds import generator

Basis = Literal["given", "gallery", "trained gallery", "other queries", "default"]

_REASONS: dict[Basis, str] = {
    "given": "as given",
    "gallery": "fitted on gallery images that search the rest",
    "trained gallery": "fitted on the gallery, allowing for the model having trained on it",
    "other queries": "fitted for each half of the identities on the other half",
    "default": "the default: too few labelled images have a match from another occasion to fit it",
}

_MOST_PROBES = 300
_MOST_TRIED = 5000  # images, in the search for probes
_FEWEST_PROBES = 30
_FEWEST_IDENTITIES = 5
_ENOUGH_UNTRAINED = 100  # probes
_UNMEASURED_RECALL = 0.5


class Weight(NamedTuple):
    """The cosine that one unit of evidence is worth, and where that figure came from."""

    value: float
    basis: Basis

    @staticmethod
    def given(value: float) -> "Weight":
        return Weight(float(value), "given")

    def announce(self) -> None:
        log.info(f"Details have a weight of {self.value:.3g}, {_REASONS[self.basis]}.")
        if self.value == 0 and self.basis != "given":
            log.info(
                "They did not clearly help, so the cosine alone ranks. To use them anyway, add "
                f"--details-weight {DEFAULT_WEIGHT}."
            )

    def as_json(self) -> dict[str, Any]:
        return {"weight": self.value, "basis": self.basis}

    @staticmethod
    def from_json(values: Any) -> "Weight | None":
        """None if they are not what `as_json` gives."""
        if not isinstance(values, dict) or str(values.get("basis")) not in _REASONS:
            return None
        value = values.get("weight")
        return Weight(values["weight"], values["basis"]) if _is_weight(value) else None


@dataclass(frozen=True)
class GalleryDetails:
    index: DetailIndex
    weight: Weight


def check_weight(match_details: bool, weight: object) -> None:
    """The two arguments of a command."""
    if weight is None:
        return
    require(match_details, "--details-weight needs --match-details. Add that, or leave it out.")
    require(_is_weight(weight), f"--details-weight must be a number from 0; got {weight!r}.")


def _is_weight(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf


def prepare_gallery(
    metadata: ModelMetadata, gallery: Catalog, vectors: Tensor, weight: float | None = None
) -> GalleryDetails:
    """Index a gallery's details, and fit their weight on it unless one is given. Collective."""
    index, features = index_catalog(gallery)
    if weight is not None:
        return GalleryDetails(index, Weight.given(weight))
    return GalleryDetails(index, _fit_on_gallery(metadata, gallery, vectors, index, features))


def fit_across_halves(
    comparison: Comparison, evidence: Sequence[Evidence]
) -> tuple[list[float], Basis]:
    """For images that query each other: each one's weight, fitted on other identities' queries."""
    labels = comparison.labels[0]
    is_odd = labels % 2 == 1
    halves = [_draw_probes(comparison, among) for among in (~is_odd, is_odd)]
    if not all(_are_enough(labels[rows]) for rows in halves):
        return [DEFAULT_WEIGHT] * len(labels), "default"
    on_even, on_odd = (
        fit_weight(probing(comparison, rows), [evidence[row] for row in rows]) for rows in halves
    )
    return np.where(is_odd, on_even, on_odd).tolist(), "other queries"


def _fit_on_gallery(
    metadata: ModelMetadata,
    gallery: Catalog,
    vectors: Tensor,
    index: DetailIndex,
    features: Sequence[Features],
) -> Weight:
    if gallery.num_classes < _FEWEST_IDENTITIES:
        return Weight(DEFAULT_WEIGHT, "default")
    (grouped,) = with_capture_days([gallery])
    comparison = compare((grouped, vectors))
    labels = gallery.labels.codes
    is_trained = np.append(metadata.trained_classes.among(gallery.labels.names), False)[labels]
    rows = _draw_probes(comparison, ~is_trained)
    if len(rows) < _ENOUGH_UNTRAINED or not _are_enough(labels[rows]):
        rows = _draw_probes(comparison, np.ones(len(gallery), bool))
    if not _are_enough(labels[rows]):
        return Weight(DEFAULT_WEIGHT, "default")
    probes = probing(comparison, rows)
    evidence = match_all(index, [features[row] for row in rows], probes)
    if not is_trained[rows].any():
        return Weight(fit_weight(probes, evidence), "gallery")
    recall = (metadata.validation or {}).get("recall_at_1", _UNMEASURED_RECALL)
    return Weight(fit_weight(probes, evidence, recall), "trained gallery")


def _draw_probes(comparison: Comparison, among: NDArray[np.bool_]) -> Indices:
    """Random images that have a match which counts."""
    tried = generator("probes").permutation(np.flatnonzero(among))[:_MOST_TRIED]
    matched = [row for row in tried if len(comparison.same_label(row)[0])]
    return np.sort(np.array(matched[:_MOST_PROBES], np.int64))


def _are_enough(labels: Codes) -> bool:
    return len(labels) >= _FEWEST_PROBES and len(np.unique(labels)) >= _FEWEST_IDENTITIES
