"""Same or different? Error rates and thresholds, from histograms of all pairs' cosines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.data.columns import MISSING
from nearkin.errors import require
from nearkin.metrics.comparison import Comparison, Scores
from nearkin.progress import log, progress
from nearkin.records import as_dict, optional

FALSE_ACCEPT_RATES = (0.01, 0.001)

_BINS_PER_UNIT = 1 << 15  # a power of two, so that a cosine's bin is exact
_BINS = 2 * _BINS_PER_UNIT + 2  # −1 to 1, and one above that no pair reaches
_FALSE_ACCEPTS_TO_TRUST = 10


@dataclass(frozen=True)
class PairRates:
    """The shares of impostor pairs and of genuine pairs whose cosine reaches a threshold."""

    threshold: float
    false_accept_rate: float
    true_accept_rate: float


@dataclass(frozen=True)
class Verification:
    roc_auc: float
    equal_error_rate: float
    genuine_pairs: int
    impostor_pairs: int
    at_false_accept_rate: dict[str, PairRates]
    at_model_threshold: PairRates | None = optional()


class PairCounts:
    """How many genuine and impostor pairs have each cosine, to the nearest 2⁻¹⁵ below."""

    def __init__(self, histograms: NDArray[np.int64]) -> None:
        self._genuine, self._impostor = histograms
        self.genuine_pairs, self.impostor_pairs = (int(total) for total in histograms.sum(1))
        accepted = np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1]  # at each bin's lower edge
        self._true_rates, self._false_rates = accepted / np.maximum(1, accepted[:, :1])

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.genuine_pairs and self.impostor_pairs)

    def rates_at(self, threshold: float) -> PairRates:
        index = int(np.clip(np.ceil((threshold + 1) * _BINS_PER_UNIT), 0, _BINS - 1))
        rates = float(self._false_rates[index]), float(self._true_rates[index])
        return PairRates(index / _BINS_PER_UNIT - 1, *rates)

    def threshold_for(self, false_accept_rate: float) -> float:
        """The lowest threshold that accepts at most this share of the impostor pairs."""
        check_rate(false_accept_rate)
        return int(np.argmax(self._false_rates <= false_accept_rate)) / _BINS_PER_UNIT - 1

    def warn_if_too_few(self, false_accept_rate: float) -> None:
        needed = round(_FALSE_ACCEPTS_TO_TRUST / false_accept_rate, 0)  # it may be infinite
        if self.impostor_pairs < needed:
            amount = f"about {needed:,.0f}" if needed <= 1e12 else "over a trillion"
            log.warning(
                f"Too few pairs for a false-accept rate of {false_accept_rate:g}: it takes "
                f"{amount} pairs of different classes, and there are {self.impostor_pairs:,}."
            )

    def summarise(
        self, false_accept_rates: Sequence[float], model_threshold: float | None = None
    ) -> Verification:
        require(
            self.has_both_kinds, "Verification needs pairs with equal and with different labels."
        )
        beaten = np.cumsum(self._impostor) - self._impostor / 2  # a tie counts as half
        gaps = self._false_rates - (1 - self._true_rates)  # falls from 1 to −1
        for rate in false_accept_rates:
            self.warn_if_too_few(check_rate(rate))
        return Verification(
            roc_auc=float(self._genuine @ beaten / self.genuine_pairs / self.impostor_pairs),
            equal_error_rate=float(np.interp(0, gaps[::-1], self._false_rates[::-1])),
            genuine_pairs=self.genuine_pairs,
            impostor_pairs=self.impostor_pairs,
            at_false_accept_rate={
                f"{rate:g}": self.rates_at(self.threshold_for(rate)) for rate in false_accept_rates
            },
            at_model_threshold=None if model_threshold is None else self.rates_at(model_threshold),
        )


def check_rate(rate: float) -> float:
    require(0 < rate < 1, f"A false-accept rate must be between 0 and 1; got {rate}.")
    return rate


def verification_metrics(
    queries: ArrayLike,
    query_labels: ArrayLike,
    gallery: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    *,
    query_groups: ArrayLike | None = None,
    gallery_groups: ArrayLike | None = None,
    false_accept_rates: Sequence[float] = FALSE_ACCEPT_RATES,
) -> dict[str, Any]:
    """ROC AUC, equal error rate, and the threshold and true accepts at each false-accept rate.

    It counts every pair of labelled vectors that `retrieval_metrics` would rank, once.
    """
    cameras, groups = (query_cameras, gallery_cameras), (query_groups, gallery_groups)
    comparison = Comparison.of(queries, query_labels, gallery, gallery_labels, cameras, groups)
    histograms = pair_histograms(comparison, range(len(comparison.queries)))
    return as_dict(PairCounts(histograms).summarise(false_accept_rates))


def pair_histograms(comparison: Comparison, queries: range) -> NDArray[np.int64]:
    """(genuine and impostor, bins) for some queries. Ranks can add theirs up."""
    histograms = np.zeros((2, _BINS), np.int64)
    asked, searched = comparison.labels
    labelled = searched != MISSING
    with progress("Comparing pairs", len(queries)) as advance:
        for block in comparison.blocks(queries):
            genuine, impostor = [np.empty(0, np.float32)], [np.empty(0, np.float32)]
            for query, row in enumerate(comparison.cosines(block), start=block.start):
                if asked[query] == MISSING:
                    continue
                first = query + 1 if comparison.gallery is comparison.queries else 0
                matches, _ = comparison.same_label(query)
                genuine.append(row[matches[matches >= first]])
                impostor.append(row[first:][labelled[first:] & (searched[first:] != asked[query])])
            histograms += [_histogram(np.concatenate(kind)) for kind in (genuine, impostor)]
            advance(block.stop - block.start)
    return histograms


def _histogram(cosines: Scores) -> NDArray[np.int64]:
    bins = np.floor(cosines.clip(-1, 1) * _BINS_PER_UNIT).astype(np.int32) + _BINS_PER_UNIT
    return np.bincount(bins, minlength=_BINS)
