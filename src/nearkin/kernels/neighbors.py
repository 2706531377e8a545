"""The k rows of a table that are most similar to each query."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nearkin.kernels.dispatch import samples, uses_c
from nearkin.kernels.hardware import CPU
from nearkin.kernels.native.neighbors import NeighborLists
from nearkin.kernels.products import row_products
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows

_TABLE_ROWS_PER_TILE = 16384
_GROUP = 32
_C_FROM_PRODUCTS = 1 << 27  # multiply-adds


def top_k(
    queries: Tensor,
    table: Tensor,
    k: int,
    advance: Callable[[int], None] = lambda _: None,
    *,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The highest dot products plus `bias`, falling, and their rows; both (queries, at most k).

    The work is done where the queries are, so the table need not fit there.
    """
    k = min(k, len(table))
    scores = queries.new_empty((len(queries), k))
    rows = torch.empty_like(scores, dtype=torch.int64)
    block = 2 * tile_rows(min(len(table), _TABLE_ROWS_PER_TILE), queries.device)
    for asked in spans(len(queries), block):
        best, best_rows = scores[asked, :0], rows[asked, :0]
        for span in spans(len(table), _TABLE_ROWS_PER_TILE):
            offsets = None if bias is None else bias[span]
            values, columns = _candidates(
                row_products(queries[asked], table[span].to(queries.device), bias=offsets), k
            )
            values = torch.cat([best, values], dim=1)
            best, chosen = values.topk(min(k, values.shape[1]))
            best_rows = torch.cat([best_rows, columns + span.start], dim=1).gather(1, chosen)
        scores[asked], rows[asked] = best, best_rows
        advance(asked.stop - asked.start)
    return scores, rows


def best_few(queries: Tensor, table: Tensor, k: int, bias: Tensor | None = None) -> Tensor:
    """The rows of `top_k`, where a table of centres is searched again and again."""
    dim = table.shape[1]

    def in_c(queries: Tensor, table: Tensor, k: int, bias: Tensor | None) -> Tensor:
        lists = NeighborLists(queries, k)
        lists.offer(None, table.contiguous(), None, bias)
        return lists.rows(slice(None), k)

    def check() -> bool:
        some, rows, offsets = samples(CPU, (20, dim), (70, dim), (70,))
        return torch.equal(in_c(some, rows, 3, offsets), top_k(some, rows, 3, bias=offsets)[1])

    is_large = len(queries) * table.numel() >= _C_FROM_PRODUCTS
    if k <= len(table) and uses_c("best rows", queries, dim, check, is_large):
        return in_c(queries, table, k, bias)
    return top_k(queries, table, k, bias=bias)[1]


def top_k_of_arrays(
    queries: NDArray[np.float32],
    table: NDArray[np.float32],
    k: int,
    advance: Callable[[int], None],
    device: torch.device,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """`top_k` on a device. The table may be a memory map."""
    with warnings.catch_warnings(action="ignore"):  # a map is read-only, and is only read
        rows = torch.from_numpy(table)
    scores, found = top_k(torch.from_numpy(queries).to(device), rows, k, advance)
    return scores.cpu().numpy(), found.cpu().numpy()


def _candidates(products: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Values that include each row's k best, and their columns.

    `amax` is many times faster than `topk`, and the k best lie in the k groups with the best peaks.
    """
    count, width = products.shape
    groups = width // _GROUP
    columns = torch.arange(width, device=products.device)
    if groups < 2 * k:
        return products, columns.expand(count, -1)
    peaks = products[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1)
    chosen = peaks.topk(k, sorted=False).indices[..., None] + columns[:_GROUP] * groups
    columns = torch.cat([chosen.flatten(1), columns[groups * _GROUP :].expand(count, -1)], dim=1)
    return products.gather(1, columns), columns
