"""What a validated model will score in use: against as many identities as the data has."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.data.capture_times import day_numbers
from nearkin.data.catalog import Catalog
from nearkin.data.columns import MISSING
from nearkin.embedding.catalogs import embed_catalog
from nearkin.evaluation.scoring import EmbeddedCatalog
from nearkin.evaluation.validating import Measurement
from nearkin.kernels.spans import spans
from nearkin.metrics.expectation import Contest, expected_recall
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.models.embedder import ImageModel
from nearkin.seeds import generator

MOST_DISTRACTORS = 5000  # images
_QUERIES_AT_A_TIME = 1024
_MOST_CAMERAS = 12
_DAY_BINS = {"the same day": 0, "1 day": 1, "2–7 days": 2, "8–30 days": 8, "over 30 days": 31}
_PHOTO_BINS = {"1": 1, "2–3": 2, "4–9": 4, "10–29": 10, "30 or more": 30}


@dataclass(frozen=True)
class BreakdownRow:
    """How one kind of query fares."""

    name: str
    queries: int
    recall_at_1: float
    recall_at_1_interval: list[float]


@dataclass(frozen=True)
class Estimate:
    """Recall@1 among `identities`, from the queries of `measured_identities`.

    The `breakdowns`, by "camera", "time" and "photos", are among `breakdown_identities`.
    """

    recall_at_1: float
    recall_at_1_interval: list[float]
    chance_recall_at_1: float
    identities: int
    measured_identities: int
    breakdown_identities: int
    breakdowns: dict[str, list[BreakdownRow]]


def embed_distractors(
    model: ImageModel, measured: Measurement, training: Catalog
) -> EmbeddedCatalog | None:
    """Training images of classes other than the queries', unless there is a gallery. Collective."""
    if measured.gallery is not None:
        return None
    distractors = _whole_classes(_of_other_classes(training, measured.queries[0]))
    return None if distractors is None else embed_catalog(model, distractors)


def estimate(
    measured: Measurement, training: Catalog, distractors: EmbeddedCatalog | None
) -> Estimate:
    """A gallery that the user gave is taken as it is.

    Otherwise the training classes join the gallery as distractors. A well-trained model keeps
    those further from a query than new classes would be, so the validation classes' own trend is
    followed up to the same number too, and can pull the figure down.
    """
    comparison = measured.comparison
    scored = measured.rankings.is_scored
    labels = comparison.labels[0][scored]
    identities = len(np.unique(comparison.gallery_identities))
    rivals = measured.rankings["rivals"][scored]
    contests = [Contest(rivals, identities - 1)]
    chance = measured.rankings.mean("chance")
    if measured.gallery is None:
        others = _of_other_classes(training, measured.queries[0])
        if distractors is not None:
            rivals = rivals + count_rivals(measured, distractors)[scored]
            contests.append(Contest(rivals, identities - 1 + distractors[0].num_classes))
        total = identities + others.num_classes
        chance *= identities / total
        identities = total
    recall, interval = expected_recall(
        labels, contests, identities, is_forecast=measured.gallery is None
    )
    return Estimate(
        recall_at_1=recall,
        recall_at_1_interval=interval,
        chance_recall_at_1=chance,
        identities=identities,
        measured_identities=len(np.unique(labels)),
        breakdown_identities=contests[-1].others + 1,
        breakdowns=_breakdowns(measured, rivals == 0),
    )


def _of_other_classes(training: Catalog, validation: Catalog) -> Catalog:
    ours, theirs = training.labels.codes_beside(validation.labels)
    return training.take(np.flatnonzero((ours != MISSING) & ~np.isin(ours, theirs)))


def _whole_classes(catalog: Catalog) -> Catalog | None:
    """Random classes with all their images, as one with fewer would be an easier distractor."""
    order = generator("distractors").permutation(catalog.num_classes)
    chosen = order[catalog.labels.counts()[order].cumsum() <= MOST_DISTRACTORS]
    if not len(chosen):
        return None
    return catalog.take(np.flatnonzero(np.isin(catalog.labels.codes, chosen)))


def count_rivals(measured: Measurement, distractors: EmbeddedCatalog) -> NDArray[np.float64]:
    """For each query: the distractors' classes that have an image nearer than its first match."""
    catalog, vectors = distractors
    labels = torch.tensor(catalog.labels.codes).long()
    first_matches = torch.from_numpy(measured.rankings["match_score"]).float()
    counts = []
    for span in spans(len(first_matches), _QUERIES_AT_A_TIME):
        is_ahead = measured.comparison.queries[span] @ vectors.T >= first_matches[span, None]
        by_class = torch.zeros(len(is_ahead), catalog.num_classes)
        counts.append(by_class.index_add_(1, labels, is_ahead.float()).count_nonzero(1))
    return torch.cat(counts).double().numpy()


def _breakdowns(
    measured: Measurement, is_right: NDArray[np.bool_]
) -> dict[str, list[BreakdownRow]]:
    """Recall@1 by kind of query. `is_right` covers the queries that were scored."""
    scored = np.flatnonzero(measured.rankings.is_scored)
    labels = measured.comparison.labels[0][scored]
    cameras = measured.queries[0].cameras
    busiest = np.argsort(-cameras.counts(), kind="stable")[:_MOST_CAMERAS]
    kinds = {
        "camera": {str(cameras.names[c]): cameras.codes[scored] == c for c in sorted(busiest)},
        "time": _binned(_days_to_a_match(measured, scored), _DAY_BINS),
        "photos": _binned(measured.rankings["matches"][scored], _PHOTO_BINS),
    }

    def row(name: str, members: NDArray[np.bool_]) -> BreakdownRow:
        sums = sums_by_identity(labels[members], is_right[members].astype(float))
        recall = float(is_right[members].mean())
        return BreakdownRow(name, int(members.sum()), recall, share_interval(sums))

    return {
        kind: [row(name, members) for name, members in bins.items() if members.any()]
        for kind, bins in kinds.items()
    }


def _days_to_a_match(measured: Measurement, queries: NDArray[np.int64]) -> NDArray[np.float64]:
    """To the match that is nearest in time; NaN where the groups are not days."""
    asked = day_numbers(measured.queries[0].groups)
    searched = day_numbers((measured.gallery or measured.queries)[0].groups)
    gaps = (np.abs(searched[measured.comparison.same_label(q)[0]] - asked[q]) for q in queries)
    return np.array([np.fmin.reduce(each) for each in gaps])


def _binned(values: NDArray[np.float64], bins: dict[str, int]) -> dict[str, NDArray[np.bool_]]:
    """`bins` gives the lowest value of each."""
    edges = pairwise([*bins.values(), np.inf])
    return {
        name: (values >= low) & (values < high)
        for name, (low, high) in zip(bins, edges, strict=True)
    }
