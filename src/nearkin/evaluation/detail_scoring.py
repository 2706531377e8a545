"""Ranking an evaluation's queries by cosine and details together."""

import numpy as np
import torch

from nearkin.data.catalog import Catalog
from nearkin.distributed.collectives import all_sum
from nearkin.evaluation.fusion import with_evidence
from nearkin.evaluation.scoring import rank_all
from nearkin.evaluation.weight_fitting import fit_across_halves
from nearkin.metrics.comparison import Comparison, Scores
from nearkin.metrics.rankings import Rankings, Scorer
from nearkin.retrieval.details import index_catalog, match_all
from nearkin.retrieval.weights import GalleryDetails, Weight


def rank_against_gallery(
    comparison: Comparison, queries: Catalog, details: GalleryDetails
) -> Rankings:
    """Collective."""
    details.weight.announce()
    if details.weight.value == 0:
        return rank_all(comparison)
    evidence = match_all(details.index, queries, comparison.left_out)
    score = with_evidence(comparison.cosines, evidence, details.weight.value)
    return _rank_keeping_cosines(comparison, score)


def rank_among_themselves(
    comparison: Comparison, images: Catalog, weight: float | None
) -> tuple[Rankings, Weight]:
    """For images that query each other. A fitted weight is reported as its mean. Collective."""
    evidence = match_all(*index_catalog(images), comparison.left_out)
    if weight is None:
        weights, basis = fit_across_halves(comparison, evidence)
    else:
        weights, basis = [weight], "given"
    mean = Weight(round(float(np.mean(weights)), 6), basis)
    mean.announce()
    rankings = rank_all(comparison, with_evidence(comparison.cosines, evidence, weights))
    return rankings, mean


def _rank_keeping_cosines(comparison: Comparison, score: Scorer) -> Rankings:
    """`best_score` is the first result's cosine, which is what `search` holds to the threshold."""
    cosines = torch.zeros(len(comparison.queries))

    def noting(block: slice) -> Scores:
        scores = score(block)
        for query, row in enumerate(scores, block.start):
            row[comparison.left_out(query)] = -np.inf
            cosines[query] = comparison.queries[query] @ comparison.gallery[row.argmax()]
        return scores

    rankings = rank_all(comparison, noting)
    rankings["best_score"][:] = all_sum(cosines).numpy()
    return rankings
