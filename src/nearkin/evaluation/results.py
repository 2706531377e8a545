"""All that `eval` reports, from the rankings of its queries."""

from dataclasses import dataclass, replace

from nearkin.evaluation.naming import DecisionMetrics
from nearkin.evaluation.scoring import rank_all
from nearkin.metrics.comparison import Comparison
from nearkin.metrics.rankings import Rankings
from nearkin.metrics.retrieval import RetrievalMetrics, summarise
from nearkin.metrics.strangers import StrangerMetrics
from nearkin.metrics.verification import Verification
from nearkin.progress import log
from nearkin.records import inline, optional
from nearkin.retrieval.weights import Basis, Weight


@dataclass(frozen=True, kw_only=True)
class Unscored:
    """In place of `RetrievalMetrics`, when no query's label is in the gallery."""

    recall_at_1: None = None
    recall_at_5: None = None
    recall_at_10: None = None
    map: None = None
    map_at_r: None = None
    minp: None = None
    recall_at_1_interval: None = None
    map_interval: None = None
    chance_recall_at_1: None = None
    queries: int = 0
    skipped_queries: int


@dataclass(frozen=True)
class DetailsEffect:
    """The weight that details had, and what the cosine scores alone."""

    weight: float
    basis: Basis
    recall_at_1_without: float | None = None
    map_without: float | None = None


@dataclass(frozen=True)
class Evaluation:
    retrieval: RetrievalMetrics | Unscored = inline()
    strangers: StrangerMetrics | None = inline()
    decision: DecisionMetrics | None = optional()
    details: DetailsEffect | None = optional()
    skipped_images: dict[str, str] | None = optional()
    verification: Verification | None = optional()


def summarise_known(
    comparison: Comparison, rankings: Rankings, strangers: int
) -> RetrievalMetrics | Unscored:
    """Strangers have no possible match either, but do not count as skipped."""
    if strangers and not rankings.is_scored.any():
        log.warning("No query's label is in the gallery, so all are scored as strangers.")
        return Unscored(skipped_queries=len(comparison.queries) - strangers)
    metrics = summarise(comparison, rankings)
    return replace(metrics, skipped_queries=metrics.skipped_queries - strangers)


def effect_of_details(comparison: Comparison, weight: Weight) -> DetailsEffect:
    """Collective."""
    without = rank_all(comparison)
    if not without.is_scored.any():
        return DetailsEffect(*weight)
    return DetailsEffect(*weight, without.mean("recall_at_1"), without.mean("map"))
