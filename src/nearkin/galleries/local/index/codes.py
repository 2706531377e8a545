"""Vectors as int8 codes, in pages that check themselves.

A code holds a vector's difference from its segment's mean, so that vectors which all lie close
together are told apart as well as any. With `m` the mean,

    q·v = (q − m)·(v − m) + m·(v − m) + q·m

The first term is a product of codes, the second is stored as the row's shift, and the third is the
query's level. A page holds its codes by column, which is four times as quick for one query.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.clustering.inverted import Floats, Integers
from nearkin.galleries.local.index.products import products

Rows = NDArray[np.void]
Pages = NDArray[np.void]

PAGE_ROWS = 64
QUERY_ZERO = 64  # a query's codes are unsigned, and this stands for 0

# An erased row outranks all others, so a reader to whom its id still stands asks the database.
ERASED = np.inf

_NUMBERS = (("scale", "<f4"), ("offset", "<i4"), ("shift", "<f4"), ("id", "<u4"))
_TINY = 1e-30


@cache
def row_type(dim: int) -> np.dtype[np.void]:
    return np.dtype([("code", "i1", (dim,)), *_NUMBERS])


@cache
def page_type(dim: int) -> np.dtype[np.void]:
    numbers = [(name, kind, (PAGE_ROWS,)) for name, kind in _NUMBERS]
    return np.dtype([("code", "i1", (dim, PAGE_ROWS)), *numbers, ("check", "<u8", PAGE_ROWS // 8)])


def encode(differences: Floats, ids: Integers, shifts: Floats | float = 0.0) -> Rows:
    rows = np.empty(len(ids), row_type(differences.shape[1]))
    rows["code"], rows["scale"] = _rounded(differences, 127)
    rows["offset"] = QUERY_ZERO * rows["code"].sum(1, dtype=np.int32)
    rows["shift"], rows["id"] = shifts, ids
    return rows


def decode(rows: Rows) -> Floats:
    """The differences from the mean, nearly."""
    differences: Floats = rows["code"] * rows["scale"][:, None]
    return differences


def unsigned(differences: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Codes for the left side of a product, and each row's scale."""
    codes, scales = _rounded(differences, QUERY_ZERO - 1)
    return (codes + QUERY_ZERO).astype(np.uint8), scales


def _rounded(values: Floats, most: int) -> tuple[Floats, Floats]:
    scales = np.maximum(np.abs(values).max(1), _TINY) / most
    return np.rint(values / scales[:, None]), scales


def count_pages(rows: int) -> int:
    return -(-rows // PAGE_ROWS)


def paged(rows: Rows) -> Pages:
    """The last page is filled up with rows that no query finds."""
    dim = rows["code"].shape[1]
    padded = np.zeros((count_pages(len(rows)), PAGE_ROWS), rows.dtype)
    padded["shift"] = -np.inf
    padded.reshape(-1)[: len(rows)] = rows
    pages = np.zeros(len(padded), page_type(dim))
    pages["code"] = padded["code"].transpose(0, 2, 1)
    for name, _ in _NUMBERS:
        pages[name] = padded[name]
    return pages


def erase(page: Pages, slots: Integers) -> None:
    """Leave nothing but the ids of some rows of one page."""
    page["code"][..., slots] = page["scale"][:, slots] = page["offset"][:, slots] = 0
    page["shift"][:, slots] = ERASED


def seal(pages: Pages, numbers: Sequence[int], key: int) -> Pages:
    """Make each page's words add up to what its place and its file's key call for.

    A sum is quick enough to check on every read, where a CRC would cost more than the search.
    """
    pages["check"] = 0
    sums = pages.view("<u8").reshape(-1, pages.itemsize // 8).sum(1)
    pages["check"][:, 0] = (np.array(numbers, np.uint64) + 1) * np.uint64(key) - sums
    return pages


def are_sealed(pages: Pages, numbers: Sequence[int], key: int) -> bool:
    return int(pages.view("<u8").sum()) == (sum(numbers) + len(numbers)) * key % 2**64


class Queries(NamedTuple):
    """Queries as codes, for the pages of one segment.

    Attributes:
        codes: (queries, bytes of a page's row), zero beyond the vector, so that whole pages can
            be multiplied as they were read.
    """

    codes: NDArray[np.uint8]
    scales: Floats
    levels: Floats

    @staticmethod
    def of(vectors: Floats, mean: Floats) -> "Queries":
        codes = np.zeros((len(vectors), page_type(len(mean)).itemsize // PAGE_ROWS), np.uint8)
        codes[:, : len(mean)], scales = unsigned(vectors - mean)
        return Queries(codes, scales, vectors @ mean)

    def take(self, places: slice | list[int]) -> "Queries":
        return Queries(self.codes[places], self.scales[places], self.levels[places])

    def estimates(self, pages: Pages) -> Floats:
        """(queries, rows of the pages): the cosines, nearly, less each query's level."""
        found = products(self.codes, pages.view(np.int8).reshape(len(pages), -1, PAGE_ROWS))
        found = found.transpose(1, 0, 2)  # (queries, pages, rows)
        found -= pages["offset"]
        estimates: Floats = found.astype(np.float32, order="C")
        estimates *= pages["scale"]
        estimates *= self.scales[:, None, None]
        estimates += pages["shift"]
        return estimates.reshape(len(self.codes), -1)
