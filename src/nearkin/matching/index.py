"""All details of a gallery in one index, which finds the images that share a query's details."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.data.columns import Indices
from nearkin.errors import require
from nearkin.kernels.tiles import spans
from nearkin.matching.codebook import CODE_WIDTH, Codebook
from nearkin.matching.features import Features, Floats
from nearkin.matching.geometry import count_support
from nearkin.matching.lists import InvertedLists, Mask
from nearkin.progress import progress
from nearkin.seeds import generator

SHORTLIST = 40  # images whose geometry is checked

_POINTS_PER_CELL = 400
_SAMPLE_PER_CELL = 25
_CELLS_OPENED = 3
_VOTES_PER_POINT = 9
_MOST_CHECKED = 200  # matches with one image
_CODE_SCALE = 180  # from a unit row to int8; few entries are above 0.7
_IMAGES_AT_A_TIME = 128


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


@dataclass(frozen=True)
class DetailIndex:
    """Cells hold a fixed number of points on average, so a query's work hardly grows with it.

    Attributes:
        images: how many it was built from.
        codes: int8 (n, 64), the points' shortened descriptors by cell.
        owners, points: (n,) and (n, 2), each code's image and its place there.
    """

    images: int
    codebook: Codebook
    codes: InvertedLists
    owners: Tensor
    points: Tensor

    @staticmethod
    def build(gallery: Sequence[Features]) -> "DetailIndex":
        """From each gallery image's `find_features`."""
        require(len(gallery), "gallery must hold the features of at least one image.")
        points = sum(len(image.points) for image in gallery)
        codebook = Codebook.fit(_sample(gallery), points // _POINTS_PER_CELL)
        starts = torch.zeros(len(codebook.cells.table) + 1, dtype=torch.int64)
        no_codes = InvertedLists(torch.empty(0, CODE_WIDTH, dtype=torch.int8), starts)
        empty = DetailIndex(0, codebook, no_codes, torch.empty(0).int(), torch.empty(0, 2).half())
        return empty.extended(gallery)

    def extended(self, gallery: Sequence[Features]) -> "DetailIndex":
        """With more images after its own. The cells stay, so they grow fuller."""
        codebook = self.codebook
        codes, cells = [self.codes.table], [torch.repeat_interleave(self.codes.starts.diff())]
        with progress("Indexing details", len(gallery)) as advance:
            for span in spans(len(gallery), _IMAGES_AT_A_TIME):
                encoded = codebook.encode(torch.cat([each.descriptors for each in gallery[span]]))
                cells.append(codebook.nearest_cells(encoded, 1)[:, 0])
                codes.append((encoded * _CODE_SCALE).round().clamp(-127, 127).to(torch.int8))
                advance(span.stop - span.start)
        count = len(codebook.cells.table)
        lists, order = InvertedLists.sort(torch.cat(codes), torch.cat(cells), count)
        owners = torch.cat([self.owners, _owners(gallery).int() + self.images])
        points = torch.cat([self.points, *(each.points.half() for each in gallery)])
        images = self.images + len(gallery)
        return DetailIndex(images, codebook, lists, owners[order], points[order])

    def keeping(self, is_kept: Tensor) -> "DetailIndex":
        """With only some of its images, numbered from 0 again."""
        stays = is_kept[self.owners]
        kept_before = torch.cat([torch.zeros(1, dtype=torch.int64), stays.cumsum(0)])
        lists = InvertedLists(self.codes.table[stays], kept_before[self.codes.starts])
        owners = (is_kept.cumsum(0) - 1).int()[self.owners[stays]]
        return DetailIndex(int(is_kept.sum()), self.codebook, lists, owners, self.points[stays])

    def search(
        self, queries: Iterable[Features], hidden: Iterable[Indices] = ()
    ) -> Iterator[list[Match]]:
        """For each query in turn, its matches with up to `SHORTLIST` images, the strongest first.

        Args:
            hidden: for each query, the gallery images that it must not see, such as itself.
                They would take the votes that the others should get.
        """
        queries, hidden = iter(queries), iter(hidden)
        while batch := list(islice(queries, _IMAGES_AT_A_TIME)):
            codes = self.codebook.encode(torch.cat([each.descriptors for each in batch]))
            cells = self.codebook.nearest_cells(codes, _CELLS_OPENED)
            mask = self._mask(batch, list(islice(hidden, len(batch))))
            cosines, rows = self.codes.top_k(codes / _CODE_SCALE, cells, _VOTES_PER_POINT + 1, mask)
            counts = [len(each.points) for each in batch]
            yield from map(self._matches, batch, cosines.split(counts), rows.split(counts))

    def _mask(self, queries: Sequence[Features], hidden: Sequence[Indices]) -> Mask | None:
        if not any(map(len, hidden)):
            return None
        is_hidden = torch.zeros(self.images, len(queries), dtype=torch.bool)
        for query, rows in enumerate(hidden):
            is_hidden[rows, query] = True
        query_of_point = _owners(queries)

        def mask(points: Tensor, cell: slice) -> Tensor:
            by_query = is_hidden.index_select(0, self.owners[cell]).T.contiguous()
            return by_query.index_select(0, query_of_point[points])

        return mask

    def _matches(self, query: Features, cosines: Tensor, rows: Tensor) -> list[Match]:
        points, found, votes = self._votes(cosines, rows)
        owners = self.owners[found].numpy()
        pairs = torch.cat([query.points[points], self.points[found].float()], dim=1).numpy()
        images, numbers = np.unique(owners, return_inverse=True)
        shortlist = images[np.argsort(-np.bincount(numbers, votes), kind="stable")[:SHORTLIST]]
        matches = []
        for image in shortlist.tolist():
            checked = np.flatnonzero(owners == image)[:_MOST_CHECKED]
            strengths = votes[checked] * np.sqrt(count_support(pairs[checked]))
            agreeing = checked[np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)]]
            if len(agreeing):
                matches.append(Match(image, float(strengths.sum()), pairs[agreeing]))
        return sorted(matches, key=lambda match: -match.strength)

    def _votes(self, cosines: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Floats]:
        """Query points, the gallery points that they vote for, and the votes, highest first.

        A vote grows with a neighbour's lead over the last one found, so that a detail which many
        images have counts for little (McCann and Lowe's local naive Bayes nearest neighbour).
        """
        leads = (cosines[:, :-1] - cosines[:, -1:]).nan_to_num(nan=0, posinf=0)
        points, ranks = leads.nonzero(as_tuple=True)
        found = rows[points, ranks]
        # A point votes once for an image, with its nearest neighbour there.
        ballots = points * self.images + self.owners[found]
        firsts = np.unique(ballots.numpy(), return_index=True)[1]
        votes, order = leads[points, ranks][firsts].square().sort(descending=True, stable=True)
        return points[firsts][order], found[firsts][order], votes.numpy()


def _owners(images: Sequence[Features]) -> Tensor:
    """The number of the image that each point is from."""
    return torch.repeat_interleave(torch.tensor([len(each.points) for each in images]))


def _sample(images: Sequence[Features]) -> Tensor:
    random = generator("detail sample")
    share = _SAMPLE_PER_CELL / _POINTS_PER_CELL
    drawn = []
    for image in images:
        is_drawn = torch.from_numpy(random.random(len(image.points)) < share)
        drawn.append(image.descriptors[is_drawn])
    sample = torch.cat(drawn)
    return sample[random.permutation(len(sample))]
