"""The searches that a report shows, under the same rules as the metrics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.evaluation.estimating import count_rivals
from nearkin.evaluation.scoring import EmbeddedCatalog, compare
from nearkin.evaluation.validating import Measurement
from nearkin.metrics.comparison import Comparison
from nearkin.pages.cards import Card, card
from nearkin.records import JsonObject

_TRIED_QUERIES = 500
_SHOWN_SUCCESSES = 4
_SHOWN_MISTAKES = 6
_RESULTS = 5


def sample_searches(queries: EmbeddedCatalog, gallery: EmbeddedCatalog | None) -> JsonObject:
    """Evenly spaced successes and the worst failures, among some of the queries."""
    searches = _Searches(compare(queries, gallery), queries[0], (gallery or queries)[0])
    tried = queries[0].spread(_TRIED_QUERIES)
    misses = {query: count for query in tried if (count := searches.misses(query)) is not None}
    good = [query for query, count in misses.items() if not count] if misses else tried
    worst = sorted((query for query in misses if misses[query]), key=lambda query: -misses[query])
    spaced = good[:: max(1, len(good) // _SHOWN_SUCCESSES)][:_SHOWN_SUCCESSES]
    return {
        "good" if misses else "unjudged": [searches.cards(query) for query in spaced],
        "worst": searches.of_different_identities(worst),
    }


def all_mistakes(measured: Measurement, distractors: EmbeddedCatalog | None) -> JsonObject:
    """The failures that the verdict counts, in which a distractor can come first too."""
    queries, searched = measured.queries[0], (measured.gallery or measured.queries)[0]
    searches = _Searches(measured.comparison, queries, searched, distractors)
    scored = np.flatnonzero(measured.rankings.is_scored)
    rivals = measured.rankings["rivals"][scored]
    if distractors is not None:
        rivals = rivals + count_rivals(measured, distractors)[scored]
    worst = scored[np.argsort(-rivals, kind="stable")][: np.count_nonzero(rivals)]
    return {
        "worst": searches.of_different_identities(worst.tolist()),
        "mistakes": {"failed": len(worst), "queries": len(scored)},
    }


@dataclass(frozen=True)
class _Searches:
    """The rows of any `distractors` are numbered on from those of `searched`."""

    comparison: Comparison
    queries: Catalog
    searched: Catalog
    distractors: EmbeddedCatalog | None = None

    def misses(self, query: int) -> int | None:
        """How many wrong images come before the first right one, if there is a right one."""
        scores, matches = self._scores(query)
        return int((scores > scores[matches].max()).sum()) if len(matches) else None

    def of_different_identities(self, queries: list[int]) -> list[list[Card]]:
        """The first of them, but a second of one identity only if there are too few others."""
        _, firsts = np.unique(self.queries.labels.codes[queries], return_index=True)
        places = dict.fromkeys([*sorted(firsts), *range(min(len(queries), _SHOWN_MISTAKES))])
        return [self.cards(queries[place]) for place in list(places)[:_SHOWN_MISTAKES]]

    def cards(self, query: int) -> list[Card]:
        """The query and its first results. The last gives way to a match that lies further down."""
        scores, matches = self._scores(query)
        rows = [row for row in np.argsort(-scores)[:_RESULTS] if np.isfinite(scores[row])]
        if len(matches) and not np.isin(rows, matches).any():
            rows[-1] = matches[scores[matches].argmax()]
        cards = [card(self.queries, query, "Query", "query")]
        for row in rows:
            mark = "right" if row in matches else "wrong" if len(matches) else ""
            rank = 1 + int((scores > scores[row]).sum())
            cards.append(self._card(row, f"{rank:,}. {mark} {scores[row]:.2f}", mark))
        return cards

    def _card(self, row: int, title: str, mark: str) -> Card:
        if self.distractors is None or row < len(self.searched):
            return card(self.searched, row, title, mark)
        return card(self.distractors[0], row - len(self.searched), title, mark)

    def _scores(self, query: int) -> tuple[NDArray[np.floating], NDArray[np.integer]]:
        comparison = self.comparison
        scores = comparison.cosines(slice(query, query + 1))[0]
        matches, related = comparison.same_label(query)
        if comparison.gallery is comparison.queries:
            related = np.append(related, query)
        scores[np.setdiff1d(related, matches)] = -np.inf
        if self.distractors is not None:
            scores = np.append(scores, self.distractors[1] @ comparison.queries[query].cpu())
        return scores, matches
