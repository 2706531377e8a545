"""Queries beside their nearest images."""

from collections.abc import Sequence
from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.pages.cards import MOST_CARDS, Card, card
from nearkin.pages.match_drawings import CARDS_PER_DRAWING, DRAWN_RESULTS, Drawing, draw_matches
from nearkin.pages.rendering import write_page
from nearkin.retrieval.searching import Result
from nearkin.retrieval.weights import Weight

_MOST_RESULTS = 50


def write_search_page(
    path: Path,
    queries: Catalog,
    gallery: Catalog,
    found: Sequence[Sequence[Result]],
    threshold: float | None,
    caution: str | None,
    weight: Weight | None = None,
) -> None:
    """`weight` is that of the details, if they were matched."""

    def result_card(result: Result) -> Card:
        mark = "" if threshold is None else "match" if result.cosine >= threshold else "unknown"
        details = "" if weight is None else f"details\N{NO-BREAK SPACE}{result.evidence:.1f}"
        return card(gallery, result.row, f"{result.cosine:.3f} {mark} {details}".strip(), mark)

    def section(query: int) -> tuple[list[Card], list[Drawing]]:
        results = found[query][:_MOST_RESULTS]
        cards = [card(queries, query, "Query", "query"), *map(result_card, results)]
        return cards, [] if weight is None else draw_matches(queries.image(query), gallery, results)

    cards_per_query = 1 + min(len(found[0]), _MOST_RESULTS)
    if weight is not None:
        cards_per_query += DRAWN_RESULTS * CARDS_PER_DRAWING
    shown = min(len(queries), MOST_CARDS // cards_per_query)
    matched = None if threshold is None else sum(each[0].cosine >= threshold for each in found)
    write_page(
        path,
        "search.html",
        searches=list(map(section, range(shown))),
        total=len(queries),
        threshold=threshold,
        matched=matched,
        caution=caution,
        weight=weight,
    )
