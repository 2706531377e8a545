"""The rows that could be among a query's nearest, from exact vectors or from pages of codes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.clustering.inverted import Floats, Integers
from nearkin.galleries.local.index.codes import ERASED, Pages, Queries

Mask = NDArray[np.bool_]

_MARGIN = 1.2  # times a query's scale and the rows' spread; about 3.5 times an estimate's error
_MOST_SPARE = 200  # rows within the margin; beyond that they are copies of each other
_MOST_SORTED = 50  # Python sorts so few sooner than NumPy starts to
_LOWEST = -1e30  # below any estimate, and above a row that must not be found


class Shortlist(NamedTuple):
    """In no order. A cosine may be wrong by `margin`."""

    cosines: Floats
    ids: Integers
    margin: float = 0.0

    def take(self, places: Integers | Mask) -> "Shortlist":
        return Shortlist(self.cosines[places], self.ids[places], self.margin)

    def join(self, other: "Shortlist") -> "Shortlist":
        if not len(self.ids):
            return other
        cosines = np.concatenate([self.cosines, other.cosines])
        ids = np.concatenate([self.ids, other.ids])
        return Shortlist(cosines, ids, max(self.margin, other.margin))

    def lowest_of_best(self, k: int) -> float:
        """The k-th highest cosine, not counting erased rows."""
        if k > len(self.ids):
            return _LOWEST
        is_short = len(self.ids) <= _MOST_SORTED
        highest = self.cosines if is_short else np.partition(self.cosines, -k)[-k:]
        rising = sorted(highest.tolist())
        if rising[-1] == ERASED:
            return self.take(self.cosines != ERASED).lowest_of_best(k)
        return max(float(rising[-k]), _LOWEST)

    def best(self, k: int) -> "Shortlist":
        """The best k, and those within the margin of them."""
        best = self.take((self.cosines >= self.lowest_of_best(k) - self.margin).nonzero()[0])
        if len(best.ids) <= (most := 2 * k + _MOST_SPARE):
            return best
        return best.take(best.order()[: most + np.count_nonzero(best.cosines == ERASED)])

    def order(self) -> Integers:
        """The best first, and of equals the earliest."""
        return np.lexsort((self.ids, -self.cosines))


NOTHING = Shortlist(np.empty(0, np.float32), np.empty(0, np.int64))


def among_vectors(
    queries: Floats,
    chunks: Iterable[tuple[Integers, Floats]],
    k: int,
    is_wanted: Callable[[Integers], Mask] | None = None,
) -> list[Shortlist]:
    """For each query, from chunks of ids and their vectors."""
    found = [NOTHING] * len(queries)
    for ids, vectors in chunks:
        wanted = slice(None) if is_wanted is None else is_wanted(ids)
        for query, cosines in enumerate(queries @ vectors.T if len(ids) else ()):
            found[query] = found[query].join(Shortlist(cosines[wanted], ids[wanted])).best(k)
    return found


def among_pages(
    queries: Queries, blocks: Iterable[Pages], k: int, spread: float, wanted: Mask | None
) -> list[Shortlist]:
    """For each query, with the pages' own ids, by which `wanted` goes too.

    Args:
        spread: the rows' typical distance from their mean.
    """
    margins = (_MARGIN * spread * queries.scales).tolist()
    found = [NOTHING] * len(margins)
    bars = [_LOWEST] * len(margins)
    for pages in blocks:
        estimates, ids = queries.estimates(pages), pages["id"].astype(np.int64).ravel()
        if wanted is not None:
            np.copyto(estimates, -np.inf, where=~wanted[ids])
        for query, highest in enumerate(estimates.max(1).tolist()):
            if highest >= bars[query]:
                offered = Shortlist(estimates[query], ids, margins[query])
                best = found[query] = found[query].join(offered).best(k)
                bars[query] = best.lowest_of_best(k) - best.margin
    levels = zip(found, queries.levels.tolist(), strict=True)
    return [Shortlist(cosines + level, ids, margin) for (cosines, ids, margin), level in levels]
