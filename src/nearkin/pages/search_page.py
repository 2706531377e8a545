"""Queries beside their nearest images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nearkin.data.catalog import Catalog
from nearkin.pages.rendering import thumbnail, write_page

_MOST_THUMBNAILS = 600
_MOST_RESULTS = 50


def card(
    catalog: Catalog, index: int, score: float | None = None, mark: str = ""
) -> dict[str, Any]:
    """One image, as the templates show it. `mark` is "right", "wrong", "match", "unknown" or ""."""
    path, label = catalog.paths[index], catalog.labels[index]
    picture = thumbnail(catalog.file(index))
    return {"path": path, "label": label, "picture": picture, "score": score, "mark": mark}


def write_search_page(
    path: Path,
    queries: Catalog,
    gallery: Catalog,
    rows: Sequence[Sequence[int]],
    scores: Sequence[Sequence[float]],
    threshold: float | None,
) -> None:
    def result(row: int, score: float) -> dict[str, Any]:
        mark = "" if threshold is None else "match" if score >= threshold else "unknown"
        return card(gallery, row, score, mark)

    shown = min(len(queries), _MOST_THUMBNAILS // (min(len(rows[0]), _MOST_RESULTS) + 1))
    searches = [
        [card(queries, query), *map(result, rows[query][:_MOST_RESULTS], scores[query])]
        for query in range(shown)
    ]
    write_page(path, "search.html", searches=searches, total=len(queries), threshold=threshold)
