"""Adding the evidence of details to cosines, and fitting how much it should count."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.data.columns import MISSING, Indices
from nearkin.matching.evidence import Evidence
from nearkin.metrics.comparison import Comparison, Scores
from nearkin.metrics.intervals import is_clearly_better
from nearkin.metrics.rankings import Rankings, Scorer, rank_queries
from nearkin.metrics.retrieval import identity_sums

_WEIGHTS = [2 ** (step / 2) / 10 for step in range(-6, 9)]  # 0.0125 to 1.6
# Training on images multiplies their odds of finding a match. 65% of nyala in the gallery did, and
# 17% once they were left out of the neck's fit.
_FLATTERY = 10


def with_evidence(cosines: Scorer, evidence: Sequence[Evidence], weight: ArrayLike) -> Scorer:
    """Scores of cosine + weight × evidence. The weight is one number, or one for each query."""
    weights = np.broadcast_to(np.asarray(weight, np.float32), len(evidence))

    def score(block: slice) -> Scores:
        scores = cosines(block)
        for row, found, its_weight in zip(scores, evidence[block], weights[block], strict=True):
            row[found.rows] += its_weight * found.amounts
        return scores

    return score


def probing(comparison: Comparison, rows: Indices) -> Comparison:
    """Of images that query each other, only these rows as queries. None of them finds itself."""
    groups = comparison.groups[1]
    own_groups = np.arange(len(groups), dtype=np.int32) + groups.max(initial=0) + 1
    groups = np.where(groups == MISSING, own_groups, groups)
    labels, cameras = comparison.labels[1], comparison.cameras[1]
    return Comparison(
        comparison.gallery[rows],
        comparison.gallery,
        labels=(labels[rows], labels),
        cameras=(cameras[rows], cameras),
        groups=(groups[rows], groups),
    )


def fit_weight(
    probes: Comparison, evidence: Sequence[Evidence], expected_recall: float | None = None
) -> float:
    """The weight that ranks the probes best, or 0 unless that is clearly better than cosines.

    Args:
        probes: queries that each have a match. All their cosines are held at once.
        expected_recall: for a model that has trained on the probes, the most Recall@1 to expect
            on new photos. The cosines of true matches are lowered until it does no better here.
    """
    everyone = range(len(probes.queries))
    cosines = np.concatenate([probes.cosines(block).copy() for block in probes.blocks(everyone)])
    if expected_recall is not None:
        _lower_matches(probes, cosines, expected_recall)

    def rank(weight: float) -> Rankings:
        score = with_evidence(lambda block: cosines[block].copy(), evidence, weight)
        return rank_queries(probes, everyone, score)

    plain = rank(0)
    tried = [rank(weight) for weight in _WEIGHTS]
    merits = [each["recall_at_1"].mean() + each["map"].mean() for each in tried]
    # Neighbouring weights differ mostly by noise, so each is judged together with them.
    best = int(np.convolve(np.pad(merits, 1, mode="edge"), [1, 2, 1], mode="valid").argmax())
    sums = [_merit_sums(probes, each) for each in (tried[best], plain)]
    loses_recall = tried[best]["recall_at_1"].sum() < plain["recall_at_1"].sum()
    return round(_WEIGHTS[best], 4) if is_clearly_better(*sums) and not loses_recall else 0.0


def _merit_sums(probes: Comparison, rankings: Rankings) -> NDArray[np.float64]:
    """Details find the one match from the same side, which mAP alone would barely notice."""
    return identity_sums(probes, rankings, "map") + identity_sums(probes, rankings, "recall_at_1")


def _lower_matches(probes: Comparison, cosines: Scores, recall: float) -> None:
    sides = [probes.same_label(probe) for probe in range(len(cosines))]
    leads = [
        row[matches].max() - np.delete(row, related).max(initial=-1)
        for row, (matches, related) in zip(cosines, sides, strict=True)
    ]
    # Validation searched a smaller gallery, so it may have promised too much.
    trained = float(np.mean(np.greater(leads, 0)))
    recall = min(recall, trained / (trained + _FLATTERY * (1 - trained)))
    excess = max(0.0, float(np.quantile(leads, 1 - recall)))
    for row, (matches, _) in zip(cosines, sides, strict=True):
        row[matches] -= excess
