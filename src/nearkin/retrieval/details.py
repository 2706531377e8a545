"""The details of a catalog's images, found and matched with the work split among the ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.images.decoding import Unreadable
from nearkin.distributed.messages import all_objects, failing_together, on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.encoder import Vectors
from nearkin.errors import InputError
from nearkin.matching.evidence import Evidence, evidence_of
from nearkin.matching.features import Features
from nearkin.matching.index import DetailIndex, Match
from nearkin.matching.reading import features_of
from nearkin.progress import log, progress
from nearkin.retrieval.searching import Result
from nearkin.retrieval.stored import StoredVectors
from nearkin.retrieval.weights import GalleryDetails, Weight

Fitter = Callable[[DetailIndex, Sequence[Features]], Weight]


def gallery_details(
    gallery: Catalog, fit: Fitter, stored: StoredVectors | None = None, weight: float | None = None
) -> GalleryDetails:
    """Those that are stored, or else they are found. A weight that is given counts. Collective."""
    given = None if weight is None else Weight.given(weight)
    advice = "Run `nearkin embed --match-details` to store them."
    if stored and (details := stored.stored_details()):
        return GalleryDetails(details.index, given or details.weight)
    if stored:
        log.warning(
            f"{stored.name} holds no details, so they are found in its images now. {advice}"
        )
    try:
        index, features = index_catalog(gallery)
    except Unreadable as error:
        if stored is None:
            raise
        raise InputError(
            f"{stored.name} holds no details, and not all of its images can be read any more "
            f"({error.reason}). {advice}"
        ) from error
    return GalleryDetails(index, given or fit(index, features))


def index_catalog(catalog: Catalog) -> tuple[DetailIndex, list[Features]]:
    """The index of all images, and their features, on every rank. Collective."""
    rows = own_rows(len(catalog))
    own = []
    with failing_together(), progress("Finding details", len(rows)) as advance:
        for features in features_of(catalog.image, rows):
            own.append(features)
            advance()
    gallery = list(chain.from_iterable(all_objects(own)))
    return on_leader(lambda: DetailIndex.build(gallery)), gallery


def match_all(
    index: DetailIndex, queries: Catalog | Sequence[Features], left_out: Callable[[int], Indices]
) -> list[Evidence]:
    """Every query's evidence, on every rank. Collective.

    A query does not see the images that are left out for it, such as itself.
    """
    rows = own_rows(len(queries))
    if isinstance(queries, Catalog):
        features: Iterable[Features] = features_of(queries.image, rows)
    else:
        features = queries[rows.start : rows.stop]
    with failing_together():
        found = index.search(features, map(left_out, rows))
        own = list(map(evidence_of, _with_progress(found, len(rows))))
    return list(chain.from_iterable(all_objects(own)))


def rank_with_details(
    asked: Catalog,
    queries: Vectors,
    gallery: Vectors,
    by_cosine: Sequence[Sequence[Result]],
    details: GalleryDetails,
) -> list[list[Result]]:
    """As many results as `by_cosine` has, by cosine + weight × evidence.

    Evidence is never negative, so they are among the nearest by cosine and the matched images.
    """
    found = _with_progress(
        details.index.search(features_of(asked.image, range(len(asked)))), len(asked)
    )
    ranked = []
    for matches, nearest, query in zip(found, by_cosine, queries, strict=True):
        results = {result.row: result for result in nearest}
        for match, amount in zip(matches, evidence_of(matches).amounts.tolist(), strict=True):
            known = results.get(match.row)
            cosine = known.cosine if known else float(gallery[match.row] @ query)
            results[match.row] = Result(match.row, cosine, amount, match.pairs)
        best = sorted(results.values(), key=lambda each: -each.combined_score(details.weight.value))
        ranked.append(best[: len(nearest)])
    return ranked


def _with_progress(found: Iterable[list[Match]], queries: int) -> Iterator[list[Match]]:
    with progress("Matching details", queries) as advance:
        for matches in found:
            advance()
            yield matches
