"""This rank's rows of the data, read a tile at a time and never changed."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nearkin.distributed.collectives import Shares
from nearkin.distributed.messages import all_objects, failing_together
from nearkin.errors import InputError, require
from nearkin.kernels.hardware import CPU
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import tile_rows
from nearkin.progress import progress

_NAMED_ROWS = 5
_LARGE_WORK = 1 << 31  # multiply-adds, in one full search
_TORCH_FLOATS = (np.float16, np.float32, np.float64)


def as_matrix(x: Any) -> NDArray[Any]:
    """The input as an array (rows, width), without copying a memory map."""
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        x = x.float() if x.dtype == torch.bfloat16 else x
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError("The rows must all have the same width.") from error
    require(
        array.ndim == 2 and array.shape[1] and array.dtype.kind in "fiub",
        f"Expected numbers of shape (rows, width); got {array.dtype} of shape {array.shape}.",
    )
    return array


class Rows:
    """An array's rows as float32 tiles: unit if `spherical`, and less an `origin` if one is set.

    A zero row has no direction, so spherical rows leave it out; `kept` lists the others.
    `first` is the number that error messages give to row 0. Tiles are sized for `device`.
    """

    def __init__(
        self, array: NDArray[Any], spherical: bool, first: int = 0, device: torch.device = CPU
    ) -> None:
        self.source_rows, self.dim = array.shape
        self.origin: Tensor | None = None  # (d,)
        self.kept: Tensor | None = None
        self._array, self.tile_rows = array, tile_rows(self.dim, device)
        self._scales: Tensor | None = None
        self._tensor = (
            _view(array) if array.dtype in _TORCH_FLOATS and array.flags.c_contiguous else None
        )
        self.dtype = self._fetch(slice(0)).dtype
        norms = self._checked_norms(first)
        if spherical and not norms.all():
            self.kept = norms.nonzero()[:, 0]
        if spherical and not ((norms - 1).abs() < 1e-6).all():
            self._scales = 1 / norms[:, None]

    def __len__(self) -> int:
        return self.source_rows if self.kept is None else len(self.kept)

    def read(self, rows: Tensor | slice) -> Tensor:
        """(len(rows), d). It may be a view of the input, so never write to it."""
        rows = rows if self.kept is None else self.kept[rows]
        tile = self._fetch(rows)
        if self._scales is not None:
            tile = tile * self._scales[rows]
        if self.origin is not None:
            tile = tile - self.origin
        return tile.float()

    def in_place(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """What `read` gives, as a table and rows of it. That spares a copy where it can."""
        is_changed = self._scales is not None or self.origin is not None or self.kept is not None
        if is_changed or self._tensor is None or self._tensor.dtype != torch.float32:
            return self.read(rows), None
        return self._tensor, rows

    def tiles(self, window: slice | None = None) -> Iterator[slice]:
        start, stop, _ = (window or slice(None)).indices(len(self))
        for span in spans(stop - start, self.tile_rows):
            yield slice(start + span.start, start + span.stop)

    def with_zero_rows(self, labels: Tensor) -> NDArray[np.int64]:
        """Labels for every row of the input. A zero row is equally far from all centres: 0."""
        if self.kept is not None:
            labels = labels.new_zeros(self.source_rows).index_copy_(0, self.kept, labels)
        return labels.numpy()

    def _fetch(self, rows: Tensor | slice) -> Tensor:
        """float32, or float64 for input that needs it until the origin is taken off."""
        if self._tensor is None:
            wide = np.promote_types(self._array.dtype, np.float32).newbyteorder("=")
            picked = self._array[rows if isinstance(rows, slice) else rows.numpy()]
            return torch.from_numpy(np.array(picked, wide, order="C"))
        tile = self._tensor[rows] if isinstance(rows, slice) else self._tensor.index_select(0, rows)
        return tile.float() if tile.dtype == torch.float16 else tile

    def _checked_norms(self, first: int) -> Tensor:
        norms = torch.empty(self.source_rows, dtype=self.dtype)
        with progress("Checking rows", self.source_rows) as advance:
            for span in self.tiles():
                torch.linalg.vector_norm(self._fetch(span), dim=1, out=norms[span])
                advance(span.stop - span.start)
        bad = (~(norms < 1e18)).nonzero()[:, 0] + first  # squares must fit in float32
        more = f" and {len(bad) - _NAMED_ROWS:,} more" if len(bad) > _NAMED_ROWS else ""
        require(
            not len(bad),
            f"These rows hold NaN, infinity or values beyond 1e18: "
            f"{', '.join(map(str, bad[:_NAMED_ROWS].tolist()))}{more}. Fix or remove them.",
        )
        return norms


class Points:
    """All ranks' rows as one data set. Creating it, and most of its methods, are collective.

    Attributes:
        local: this rank's rows.
        shares: where they lie among all ranks' rows.
        device: where they are searched. The rows and their sums stay on the host.
    """

    def __init__(
        self, x: Any, spherical: bool, window_bytes: float, device: torch.device = CPU
    ) -> None:
        self.device = device
        with failing_together():
            array = as_matrix(x)
        widths = set(all_objects(array.shape[1]))
        require(len(widths) == 1, f"The ranks' rows differ in width: {sorted(widths)}.")
        first = Shares(len(array)).own.start
        with failing_together():
            self.local = Rows(array, spherical, first, device)
        self.shares, self.dim, self.spherical = Shares(len(self.local)), array.shape[1], spherical
        self._window_rows = max(1, int(window_bytes // (self.dim * array.itemsize)))

    def __len__(self) -> int:
        return self.shares.total

    def is_large_for(self, n_clusters: int) -> bool:
        """Whether clustering them is enough work to compile a C kernel for."""
        return bool(len(self) * n_clusters * self.dim >= _LARGE_WORK)

    def windows(self) -> Iterator[slice]:
        """Runs of local rows that fit the budget. Reads jump about only within one at a time."""
        count = len(self.local)
        windows = max(1, math.ceil(count / self._window_rows))
        return spans(count, max(1, math.ceil(count / windows)))

    def draw(self, count: int, random: np.random.Generator) -> Tensor:
        """This rank's part of a global sample, as rising local rows. It is not collective."""
        rows = np.sort(random.choice(len(self), min(count, len(self)), replace=False))
        own = self.shares.own
        return torch.from_numpy(rows[(rows >= own.start) & (rows < own.stop)] - own.start)

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's chosen rows, in rank order."""
        return gathered(self.local.read(rows))

    def move_origin_to(self, sample_rows: Tensor) -> None:
        """Centre data that lies far from the origin, where float32 would lose its distances."""
        variance, mean = torch.var_mean(self.gather(sample_rows).double(), dim=0, correction=0)
        if mean.square().sum() > variance.sum():
            self.local.origin = mean.to(self.local.dtype)


def gathered(local: Tensor) -> Tensor:
    """Every rank's rows, in rank order."""
    return Shares(len(local)).gather(local)


def _view(array: NDArray[Any]) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # a read-only map, which is only read
        return torch.from_numpy(array)
