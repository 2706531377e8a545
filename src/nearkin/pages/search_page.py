"""Queries beside their nearest images."""

from collections.abc import Sequence
from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.pages.cards import MOST_CARDS, Card, card, shortened
from nearkin.pages.match_drawings import CARDS_PER_DRAWING, DRAWN_RESULTS, Drawing, draw_matches
from nearkin.pages.rendering import write_page
from nearkin.retrieval.searching import Result
from nearkin.retrieval.thresholds import MatchRule
from nearkin.retrieval.weights import Weight

_MOST_RESULTS = 50
_MARKS = {True: "match", False: "unknown", None: ""}


def write_search_page(
    path: Path,
    queries: Catalog,
    gallery: Catalog,
    found: Sequence[Sequence[Result]],
    rule: MatchRule,
    weight: Weight | None = None,
) -> None:
    """`weight` is that of the details, if they were matched."""

    def result_card(result: Result) -> Card:
        mark = _MARKS[result.match]
        details = "" if weight is None else f"details\N{NO-BREAK SPACE}{result.evidence:.1f}"
        return card(gallery, result.row, f"{result.cosine:.3f} {mark} {details}".strip(), mark)

    def section(query: int) -> tuple[list[Card], list[Drawing]]:
        results = found[query][:_MOST_RESULTS]
        title = f"Query: {shortened(rule.names[query] or 'unknown')}" if rule.names else "Query"
        cards = [card(queries, query, title, "query"), *map(result_card, results)]
        return cards, [] if weight is None else draw_matches(queries.image(query), gallery, results)

    cards_per_query = 1 + min(len(found[0]), _MOST_RESULTS)
    if weight is not None:
        cards_per_query += DRAWN_RESULTS * CARDS_PER_DRAWING
    shown = min(len(queries), MOST_CARDS // cards_per_query)
    matched = sum(map(bool, rule.names)) if rule.names else sum(bool(r[0].match) for r in found)
    write_page(
        path,
        "search.html",
        searches=list(map(section, range(shown))),
        total=len(queries),
        rule=rule,
        matched=matched,
        weight=weight,
    )
