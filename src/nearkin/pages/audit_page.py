"""Each suspect of an audit beside its evidence."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
from torch import Tensor

from nearkin.auditing.findings import AuditSummary, Findings
from nearkin.data.catalog import Catalog
from nearkin.pages.cards import Card, card, shortened
from nearkin.pages.rendering import write_page

_SHOWN = {
    "mislabelled": 30,
    "same_identity": 12,
    "duplicate": 30,
    "leak": 30,
    "shared_group": 20,
}


def write_audit_page(
    path: Path,
    title: str,
    summary: AuditSummary,
    found: Mapping[str, Findings],
    catalog: Catalog,
    vectors: Tensor,
    other: Catalog,
) -> None:
    def members(label: int, near: Tensor, count: int, title: str, but: int = -1) -> list[Card]:
        rows = np.setdiff1d(np.flatnonzero(catalog.labels.codes == label), but)
        nearest = rows[(vectors[rows] @ near).argsort(descending=True)[:count].numpy()]
        return [card(catalog, row, title) for row in nearest]

    def name(label: int) -> str:
        return shortened(str(catalog.labels.names[label]))

    def evidence(kind: str, first: int, second: int) -> tuple[str, list[Card]]:
        if kind == "mislabelled":
            own, vector = catalog.labels.codes[first], vectors[first]
            return f"{shortened(catalog.paths[first])} looks like {name(second)}", [
                card(catalog, first, "Suspect", "wrong"),
                *members(own, vector, 2, "Its label", but=first),
                *members(second, vector, 3, "Likelier"),
            ]
        if kind == "same_identity":
            mean = vectors[np.flatnonzero(np.isin(catalog.labels.codes, (first, second)))].mean(0)
            cards = [*members(first, mean, 3, "First"), *members(second, mean, 3, "Second")]
            return f"{name(first)} and {name(second)}", cards
        if kind == "shared_group":
            title = f"{shortened(catalog.groups[first])}, with {second:,} images here"
            return title, [card(catalog, first, "Here")]
        source = other if kind == "leak" else catalog
        return f"{shortened(catalog.paths[first])} and {shortened(source.paths[second])}", [
            card(catalog, first, "Here" if kind == "leak" else "Copy", "wrong"),
            card(source, second, "There" if kind == "leak" else "Original"),
        ]

    def rows(kind: str) -> Iterator[tuple[str, list[Card], float]]:
        for first, second, score in islice(found[kind].rows(), _SHOWN[kind]):
            yield *evidence(kind, first, second), score

    sections = {kind: list(rows(kind)) for kind in found}
    write_page(path, "audit.html", title=title, summary=summary, sections=sections)
