"""The nearest rows of a table for many queries: exact for small sets, and by cells for large ones.

A large table is divided into k-means cells, and each query opens only the nearest few. How many is
measured on a sample of the queries, so the recall does not depend on how clustered the data is.
Where the queries are the table, neighbours' neighbours take the place of most of those cells.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nearkin.clustering.descent import Goal, can_descend, descend
from nearkin.clustering.inverted import Integers, Lists, probes_needed, visits
from nearkin.kernels.nearest import NearestCenter
from nearkin.kernels.neighbors import top_k
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows, unit_rows
from nearkin.progress import log, quietly
from nearkin.seeds import generator

Advance = Callable[[int], None]

MOST_EXACT = 20_000  # queries, or rows of the table
_RECALL = 0.965
_CELLS_PER_ROOT = 4  # times the square root of the rows
_KMEANS_STEPS = 6
_SAMPLE_PER_CELL = 64
_TRIED_QUERIES = 500
_MOST_PROBES = 512
_FIRST_PROBES = 2  # these set a bar that few rows of the other cells reach
_QUERIES_PER_CELL = 16  # in a block of queries, so that each cell's product is large enough
_ROWS_PER_PIECE = 2048  # of a crowded cell


def nearest_others(
    vectors: Tensor, count: int, rows: range | None = None, advance: Advance = lambda _: None
) -> Tensor:
    """(len(rows), count): the other vectors nearest by cosine to each of `rows`, or to each."""
    units = unit_rows(vectors)
    rows = range(len(vectors)) if rows is None else rows
    found = nearest_rows(units, units, count + 1, advance, rows)[1]
    is_self = found == torch.arange(rows.start, rows.stop, device=found.device)[:, None]
    return found.gather(1, is_self.int().argsort(dim=1, stable=True))[:, :-1]


def nearest_rows(
    queries: Tensor,
    table: Tensor,
    k: int,
    advance: Advance = lambda _: None,
    rows: range | None = None,
) -> tuple[Tensor, Tensor]:
    """As `top_k`, for unit vectors. A large search misses a few neighbours; cosines are exact.

    Only the queries `rows` are answered. Ranks can share them out, and get the same answers.
    """
    asked = queries if rows is None else queries[rows.start : rows.stop]
    usable = table.any(1).nonzero()[:, 0].cpu().numpy()  # an unreadable image's row is zero
    if min(len(queries), len(usable)) <= MOST_EXACT:
        return top_k(asked, table, k, advance)
    centers = _fit_centers(table, usable, queries.device)
    goal = _set_goal(queries, table, centers, k)
    if 3 * goal.probes > len(centers):  # one large product is quicker than so many small ones
        return top_k(asked, table, k, advance)
    if queries is table and can_descend(table, k):
        own = slice(None) if rows is None else slice(rows.start, rows.stop)
        cosines, found = (each[own] for each in descend(table, centers, goal))
        advance(len(asked))
    else:
        cells = Lists.of(_cells_of(table, centers), len(centers))
        cosines = asked.new_empty((len(asked), k))
        found = torch.empty_like(cosines, dtype=torch.int64)
        for block in spans(len(asked), _QUERIES_PER_CELL * len(centers)):
            opened = top_k(asked[block], centers, goal.probes)[1].cpu().numpy()
            cosines[block], found[block] = _search(asked[block], table, cells, opened, k)
            advance(block.stop - block.start)
    if len(short := cosines[:, -1].isneginf().nonzero()[:, 0]):  # their cells held under k rows
        cosines[short], found[short] = top_k(asked[short], table, k)
    return cosines, found


def _fit_centers(table: Tensor, usable: Integers, device: torch.device) -> Tensor:
    from nearkin.clustering.kmeans import KMeans  # scikit-learn is slow to import

    count = round(_CELLS_PER_ROOT * math.sqrt(len(table)))
    sample = np.sort(generator("cells").permutation(usable)[: _SAMPLE_PER_CELL * count])
    kmeans = KMeans(count, max_iter=_KMEANS_STEPS, device=device.type, distributed=False)
    with quietly():  # empty cells and an early stop are no news here
        kmeans.fit(table[torch.from_numpy(sample).to(table.device)])
    return torch.from_numpy(kmeans.cluster_centers_).to(device, table.dtype)


def _cells_of(rows: Tensor, centers: Tensor) -> Integers:
    search = NearestCenter(centers)
    tiles = rows.split(tile_rows(rows.shape[1], centers.device))
    return torch.cat([search(tile).cpu() for tile in tiles]).numpy()


def _set_goal(queries: Tensor, table: Tensor, centers: Tensor, k: int) -> Goal:
    rows = torch.from_numpy(generator("probes").integers(len(queries), size=_TRIED_QUERIES))
    tried = queries[rows.to(queries.device)]
    neighbors = top_k(tried, table, k)[1].to(table.device)
    wanted = _cells_of(table[neighbors.flatten()], centers).reshape(neighbors.shape)
    needed = probes_needed((tried @ centers.T).float().cpu().numpy(), wanted)
    probes = math.ceil(np.quantile(needed, _RECALL))
    if probes > _MOST_PROBES and len(centers) >= 3 * _MOST_PROBES:
        recall = (needed <= _MOST_PROBES).mean()
        log.warning(f"The vectors barely cluster, so only {recall:.0%} of neighbours are found.")
        probes = _MOST_PROBES
    return Goal(rows, neighbors, _RECALL, probes)


def _search(
    queries: Tensor, table: Tensor, cells: Lists, opened: Integers, k: int
) -> tuple[Tensor, Tensor]:
    best = _Best(queries, k)
    order, starts = torch.from_numpy(cells.order).to(queries.device), cells.starts
    for stage in (opened[:, :_FIRST_PROBES], opened[:, _FIRST_PROBES:]):
        for cell, places in visits(stage):
            askers = torch.from_numpy(places // stage.shape[1]).to(queries.device)
            members = order[starts[cell] : starts[cell + 1]]
            for piece in spans(len(members), _ROWS_PER_PIECE):
                best.offer(askers, members[piece], table)
    cosines, falling = best.cosines.sort(descending=True)
    return cosines, best.rows.gather(1, falling)


class _Best:
    """Each query's k best rows so far, in no order, and the lowest cosine among them."""

    def __init__(self, queries: Tensor, k: int) -> None:
        self._queries = queries
        self._k = k
        self._bars = queries.new_full((len(queries),), -torch.inf)
        self.cosines = queries.new_full((len(queries), k), -torch.inf)
        self.rows = torch.zeros_like(self.cosines, dtype=torch.int64)

    def offer(self, askers: Tensor, members: Tensor, table: Tensor) -> None:
        """Compare some queries with some rows. `topk` is slow, so few queries get that far."""
        device = self._queries.device
        vectors = table.index_select(0, members.to(table.device)).to(device)
        for some in askers.split(tile_rows(len(members), device)):
            cosines = self._queries.index_select(0, some) @ vectors.T
            gainers = (cosines.amax(1) > self._bars.index_select(0, some)).nonzero()[:, 0]
            if len(gainers):
                self._merge(some[gainers], cosines.index_select(0, gainers), members)

    def _merge(self, askers: Tensor, cosines: Tensor, members: Tensor) -> None:
        k = self._k
        joined = torch.cat([self.cosines.index_select(0, askers), cosines], dim=1)
        kept, places = joined.topk(k, sorted=False)
        old_rows = self.rows.index_select(0, askers).gather(1, places.clamp_max(k - 1))
        rows = torch.where(places < k, old_rows, members.take((places - k).clamp_min_(0)))
        self.cosines.index_copy_(0, askers, kept)
        self.rows.index_copy_(0, askers, rows)
        self._bars.index_copy_(0, askers, kept.amin(1))
