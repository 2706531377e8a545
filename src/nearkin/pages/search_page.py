"""Queries beside their nearest images."""

from collections.abc import Sequence
from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.pages.cards import MOST_CARDS, Card, card
from nearkin.pages.rendering import write_page

_MOST_RESULTS = 50


def write_search_page(
    path: Path,
    queries: Catalog,
    gallery: Catalog,
    rows: Sequence[Sequence[int]],
    scores: Sequence[Sequence[float]],
    threshold: float | None,
    caution: str | None,
) -> None:
    def result(row: int, score: float) -> Card:
        mark = "" if threshold is None else "match" if score >= threshold else "unknown"
        return card(gallery, row, f"{score:.3f} {mark}", mark)

    shown = min(len(queries), MOST_CARDS // (min(len(rows[0]), _MOST_RESULTS) + 1))
    searches = [
        [card(queries, n, "Query", "query"), *map(result, rows[n][:_MOST_RESULTS], scores[n])]
        for n in range(shown)
    ]
    matched = None if threshold is None else sum(found[0] >= threshold for found in scores)
    write_page(
        path,
        "search.html",
        searches=searches,
        total=len(queries),
        threshold=threshold,
        matched=matched,
        caution=caution,
    )
