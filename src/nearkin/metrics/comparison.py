"""Queries, a gallery, and the rules for which of their pairs count."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from nearkin.data.columns import MISSING, Indices
from nearkin.errors import require
from nearkin.kernels.hardware import CPU
from nearkin.kernels.memory import Recycler
from nearkin.kernels.spans import spans
from nearkin.metrics.units import unit_copy
from nearkin.seeds import generator

Codes = NDArray[np.int32]
Scores = NDArray[np.float32]

_SCORES_PER_BLOCK = 1 << 25  # 128 MB; each block reads the whole gallery, so few is fast
_FEWEST_QUERIES_PER_BLOCK = 16


@dataclass(frozen=True)
class Comparison:
    """Unit vectors, with labels, cameras and groups as codes that both sides share.

    If `gallery is queries`, each query meets all the others. The vectors are on the host, and
    `device` is where they are multiplied.
    """

    queries: Tensor
    gallery: Tensor
    labels: tuple[Codes, Codes]
    cameras: tuple[Codes, Codes]
    groups: tuple[Codes, Codes]
    device: torch.device = CPU
    _buffer: Recycler = field(default_factory=Recycler)

    @staticmethod
    def of(
        queries: ArrayLike,
        query_labels: ArrayLike,
        gallery: ArrayLike | None = None,
        gallery_labels: ArrayLike | None = None,
        cameras: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
        groups: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    ) -> "Comparison":
        """Check and convert what a user passes."""
        asked = searched = unit_vectors("queries", queries)
        if gallery is not None:
            searched = unit_vectors("gallery", gallery)
            require(gallery_labels is not None, "A gallery needs gallery_labels.")
            require(
                asked.shape[1] == searched.shape[1],
                f"Queries have width {asked.shape[1]}, but the gallery {searched.shape[1]}.",
            )
        columns = {"labels": (query_labels, gallery_labels), "cameras": cameras, "groups": groups}
        codes = []
        for name, (of_queries, of_gallery) in columns.items():
            if gallery is None:
                require(of_gallery is None, f"Gallery {name} were given without a gallery.")
                of_gallery = of_queries
            require(
                (of_queries is None) == (of_gallery is None),
                f"Give {name} for both the queries and the gallery, or for neither.",
            )
            codes.append(_shared_codes(name, (of_queries, of_gallery), (len(asked), len(searched))))
        return Comparison(asked, searched, labels=codes[0], cameras=codes[1], groups=codes[2])

    def blocks(self, queries: range) -> Iterator[slice]:
        """Runs of queries whose scores against the whole gallery fit a fixed budget."""
        length = max(_FEWEST_QUERIES_PER_BLOCK, _SCORES_PER_BLOCK // len(self.gallery))
        for span in spans(len(queries), length):
            yield slice(queries.start + span.start, queries.start + span.stop)

    def cosines(self, block: slice) -> Scores:
        """(queries in the block, gallery)."""
        asked = self.queries[block]
        scores = self._buffer((len(asked), len(self.gallery)), asked.dtype, asked.device).numpy()
        if self.device == CPU:  # NumPy's BLAS is up to twice as fast on so wide a product
            np.matmul(asked.numpy(), self.gallery.numpy().T, out=scores)
        else:
            torch.from_numpy(scores).copy_(asked.to(self.device) @ self._placed_gallery.T)
        # Equal vectors must tie, and a BLAS may round a column differently by its position.
        copies, originals = self._copies
        scores[:, copies] = scores[:, originals]
        return scores

    def same_label(self, query: int) -> tuple[Indices, Indices]:
        """The gallery items with a query's label: those that count as matches, and all of them."""
        order, starts, stops = self._by_label
        matches = related = order[starts[query] : stops[query]]
        camera = self.cameras[0][query]
        if camera != MISSING and self._has_several_cameras:
            matches = related[self.cameras[1][related] != camera]
        elif self.gallery is self.queries:
            matches = related[related != query]
        group = self.groups[0][query]
        if group != MISSING:
            matches = matches[self.groups[1][matches] != group]
        return matches, related

    def left_out(self, query: int) -> Indices:
        """The gallery items that count neither for a query nor against it."""
        matches, related = self.same_label(query)
        return np.setdiff1d(related, matches)

    @cached_property
    def gallery_identities(self) -> Indices:
        """The gallery's labels, with one more identity for all items that have none."""
        return self.labels[1] - MISSING

    @cached_property
    def _placed_gallery(self) -> Tensor:
        return self.gallery.to(self.device)

    @cached_property
    def _by_label(self) -> tuple[Indices, Indices, Indices]:
        asked, searched = self.labels
        order = np.argsort(searched, kind="stable")
        starts = np.searchsorted(searched[order], asked, side="left")
        stops = np.searchsorted(searched[order], asked, side="right")
        return order, starts, np.where(asked == MISSING, starts, stops)

    @cached_property
    def _copies(self) -> tuple[Indices, Indices]:
        """The gallery rows that repeat an earlier one, and that row."""
        bits = self.gallery.numpy().view(np.uint32)
        mixers = generator("row hash").integers(2**64, size=bits.shape[1], dtype=np.uint64) | 1
        hashes = np.concatenate([bits[span] @ mixers for span in spans(len(bits), 4096)])
        _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
        copies = np.flatnonzero(firsts[kinds] != np.arange(len(bits)))
        originals = firsts[kinds[copies]]
        equal = (bits[copies] == bits[originals]).all(1)
        return copies[equal], originals[equal]

    @cached_property
    def _has_several_cameras(self) -> bool:
        return len(np.setdiff1d(np.concatenate(self.cameras), [MISSING])) > 1


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    return np.asarray(values)


def unit_vectors(name: str, values: ArrayLike) -> Tensor:
    """`unit_copy` of an array or a tensor."""
    return torch.from_numpy(unit_copy(name, _as_array(values)))


def _shared_codes(name: str, sides: tuple[Any, Any], sizes: tuple[int, int]) -> tuple[Codes, Codes]:
    """Equal values get equal codes. None, NaN and the empty string are missing values."""
    numbers: dict[Any, int] = {}
    codes = []
    for side, size in zip(sides, sizes, strict=True):
        values = _as_array([None] * size if side is None else side)
        require(values.shape == (size,), f"Expected {size} {name}; got shape {values.shape}.")
        found = [
            MISSING if v is None or v == "" or v != v else numbers.setdefault(v, len(numbers))
            for v in values.tolist()
        ]
        codes.append(np.array(found, np.int32))
    return codes[0], codes[1]
