"""All details of a gallery in one index, which finds the images that share a query's details."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import require
from nearkin.matching.codebook import CODE_WIDTH, Codebook
from nearkin.matching.features import Features, Places
from nearkin.matching.filters import Floats
from nearkin.matching.geometry import count_support
from nearkin.matching.hamming import Hits, near_signatures
from nearkin.matching.lists import InvertedLists
from nearkin.matching.voting import vote
from nearkin.progress import progress
from nearkin.seeds import generator

SHORTLIST = 40  # images whose geometry is checked
CODE_SCALE = 180  # from a unit row to int8; few entries are above 0.7

_POINTS_PER_CELL = 400
_SAMPLE_PER_CELL = 25
_CELLS_OPENED = 3
_HITS_PER_POINT = 56  # on average
_MOST_CHECKED = 200  # matches with one image
_IMAGES_AT_A_TIME = 16
_NOBODY = np.empty(0, np.intp)


class Images(Protocol):
    """The features of some images, which can be read more than once."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Features]: ...


class Match(NamedTuple):
    """What a query shares with one gallery image.

    Attributes:
        row: the gallery image.
        strength: higher for more matched points, rarer ones, and a better arrangement.
        pairs: (n, 4) of x and y in the query and in the gallery image, the strongest first. Only
            points whose arrangement agrees are here.
    """

    row: int
    strength: float
    pairs: Floats


class Lookup(NamedTuple):
    """A query's points and codes, with the rough hits that `DetailIndex.matches` refines."""

    points: NDArray[np.float16]
    codes: Floats
    hits: Hits


@dataclass(frozen=True)
class DetailIndex:
    """Cells hold a fixed number of points on average, so a query's work hardly grows with it.

    Attributes:
        images: how many it was built from.
        codes: int8 (n, 64), the points' shortened descriptors by cell.
        signatures, owners, points: each code's bits, its image, and (n, 2) its place there.
    """

    images: int
    codebook: Codebook
    codes: InvertedLists
    signatures: NDArray[np.uint64]
    owners: NDArray[np.int32]
    points: NDArray[np.float16]

    @staticmethod
    def build(gallery: Images) -> "DetailIndex":
        """From each gallery image's `find_features`."""
        require(len(gallery), "gallery must hold the features of at least one image.")
        sample = _sample(gallery)
        codebook = Codebook.fit(sample, len(sample) // _SAMPLE_PER_CELL)
        starts = np.zeros(len(codebook.cells.table) + 1, np.int64)
        no_codes = InvertedLists(np.empty((0, CODE_WIDTH), np.int8), starts)
        columns = np.empty(0, np.uint64), np.empty(0, np.int32), np.empty((0, 2), np.float16)
        return DetailIndex(0, codebook, no_codes, *columns).extended(gallery)

    def extended(self, gallery: Images) -> "DetailIndex":
        """With more images after its own. The cells stay, so they grow fuller."""
        codebook = self.codebook
        own = self.codes.cell_of_rows, self.codes.table, self.signatures, self.owners, self.points
        parts: list[tuple[NDArray[Any], ...]] = [own]
        images = iter(gallery)
        with progress("Indexing details", len(gallery)) as advance:
            for start in range(0, len(gallery), _IMAGES_AT_A_TIME):
                batch = list(islice(images, _IMAGES_AT_A_TIME))
                parts.append(self._columns_of(batch, self.images + start))
                advance(len(batch))
        cells, codes, *others = map(np.concatenate, zip(*parts, strict=True))
        parts.clear()  # they are as large as the index
        lists, order = InvertedLists.sort(codes, cells, len(codebook.cells.table))
        columns = (column.take(order, axis=0) for column in others)
        return DetailIndex(self.images + len(gallery), codebook, lists, *columns)

    def keeping(self, is_kept: NDArray[np.bool_]) -> "DetailIndex":
        """With only some of its images, numbered from 0 again."""
        stays = np.flatnonzero(is_kept[self.owners])
        starts = np.searchsorted(stays, self.codes.starts)
        return DetailIndex(
            images=int(is_kept.sum()),
            codebook=self.codebook,
            codes=InvertedLists(self.codes.table.take(stays, axis=0), starts),
            signatures=self.signatures[stays],
            owners=(is_kept.cumsum(dtype=np.int32) - 1)[self.owners[stays]],
            points=self.points.take(stays, axis=0),
        )

    def search(
        self, queries: Iterable[Features], hidden: Iterable[Places] = ()
    ) -> Iterator[list[Match]]:
        """The `matches` of each query in turn, without the images that are hidden from it."""
        for query, rows in zip(queries, chain(hidden, repeat(_NOBODY)), strict=False):
            yield self.matches(self.look_up(query), rows)

    def look_up(self, query: Features) -> Lookup:
        codes = self.codebook.encode(query.descriptors)
        opened = self.codebook.nearest_cells(codes, _CELLS_OPENED)
        points, probes = np.nonzero(opened >= 0)
        cells = opened[points, probes]
        asked = self.codebook.sign(codes.take(points, axis=0), cells)
        signatures = InvertedLists(self.signatures, self.codes.starts)
        hits = near_signatures(signatures, points, cells, asked, _HITS_PER_POINT * len(codes))
        return Lookup(query.points, codes, hits)

    def matches(self, query: Lookup, hidden: Places = _NOBODY) -> list[Match]:
        """With up to `SHORTLIST` images, the strongest first.

        Args:
            hidden: gallery images that the query must not see, such as itself. They would take
                the votes that the others should get.
        """
        hits = query.hits
        if len(hidden):
            is_seen = np.ones(self.images, bool)
            is_seen[hidden] = False
            seen = np.flatnonzero(is_seen[self.owners[hits.rows]])
            hits = Hits(hits.points[seen], hits.rows[seen])
        points, found, votes = vote(
            hits, query.codes / np.float32(CODE_SCALE), self.codes.table, self.owners
        )
        images, numbers = np.unique(self.owners[found], return_inverse=True)
        pairs = np.hstack([query.points[points], self.points[found]], dtype=np.float32)
        by_image, _ = InvertedLists.sort(np.arange(len(found)), numbers, len(images))
        matches = []
        for number in np.argsort(-np.bincount(numbers, votes), kind="stable")[:SHORTLIST]:
            checked = by_image.rows_of(number)[:_MOST_CHECKED]
            its_pairs = pairs.take(checked, axis=0)
            strengths = votes[checked] * np.sqrt(count_support(its_pairs))
            agreeing = np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)]
            if len(agreeing):
                strength = float(strengths.sum())
                matches.append(Match(int(images[number]), strength, its_pairs[agreeing]))
        return sorted(matches, key=lambda match: -match.strength)

    def _columns_of(self, images: Sequence[Features], first: int) -> tuple[NDArray[Any], ...]:
        codes = self.codebook.encode(np.concatenate([each.descriptors for each in images]))
        cells = self.codebook.nearest_cells(codes, 1)[:, 0]
        numbers = np.arange(first, first + len(images), dtype=np.int32)
        return (
            cells,
            (codes * CODE_SCALE).round().clip(-127, 127).astype(np.int8),
            self.codebook.sign(codes, cells),
            numbers.repeat([len(each.points) for each in images]),
            np.concatenate([each.points for each in images]),
        )


def _sample(images: Images) -> NDArray[np.uint8]:
    random = generator("detail sample")
    share = _SAMPLE_PER_CELL / _POINTS_PER_CELL
    drawn = [image.descriptors[random.random(len(image.points)) < share] for image in images]
    return random.permutation(np.concatenate(drawn))
