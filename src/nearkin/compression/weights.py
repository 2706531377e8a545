"""The one place where a compressed layer's weight is derived: for training, evaluation and export.

Shapes: a layer has G codebooks (1, or one for each output channel) of k centroids.
"""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from nearkin.kernels.hardware import widest_float

_MOST_TO_COUNT = 16  # for so few centroids, counting midpoints is quicker than searching them
_FLAGS = ("is_clustered", "has_zero_centroid", "averages_gradients", "int_limit")


class CompressedWeight(nn.Module):
    """A parametrisation from the latent weight: mask it, snap it to centroids, round it.

    Attributes:
        mask: the weights that are not pruned, or None.
        centroids: (G, k). They may exist before `is_clustered`, for optimisers and DDP to see.
        scales: (output channels, 1, …), which multiply a channel's centroids; or None.
        has_zero_centroid: whether each codebook's first centroid stays at zero.
        int_limit: the largest integer that weights are rounded to, or 0 for no rounding.
    """

    mask: Tensor | None
    scales: Tensor | None
    centroids: nn.Parameter | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mask", None)
        self.register_buffer("scales", None)
        self.register_parameter("centroids", None)
        self.is_clustered = self.has_zero_centroid = self.averages_gradients = False
        self.int_limit = 0

    def forward(self, latent: Tensor) -> Tensor:
        weight = self._masked(latent)
        if not self.is_clustered:
            return self._rounded(weight)
        if self.scales is None:
            return self._snapped(weight)
        return self._snapped(weight / self.scales) * self.scales

    @torch.no_grad()
    def integers(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """int8 values, and each output channel's step. Their product is exactly the weight."""
        rows = self._live_centroids() if self.is_clustered else self._masked(latent)
        steps = self._steps(rows).flatten().expand(len(latent))
        if self.is_clustered and self.scales is not None:
            steps = steps * self.scales.flatten()
        whole = self(latent).reshape(len(latent), -1) / steps[:, None]
        return whole.round().to(torch.int8).view(latent.shape), steps

    def set_centroids(self, values: Tensor) -> None:
        """Keeps the same parameter if there is one, so that an optimiser still holds it."""
        if self.centroids is None:
            self.centroids = nn.Parameter(values.clone())
        elif self.centroids.shape == values.shape:
            self.centroids.detach().copy_(values)
        else:
            self.centroids.data = values.to(self.centroids, copy=True)

    def _masked(self, latent: Tensor) -> Tensor:
        return latent if self.mask is None else latent * self.mask

    def _snapped(self, weight: Tensor) -> Tensor:
        centroids = self._live_centroids()
        indices = nearest_centroids(weight.detach().reshape(len(centroids), -1), centroids)
        values = self._rounded(centroids)
        return cast(Tensor, _Snap.apply(weight, values, indices, self.averages_gradients))

    def _live_centroids(self) -> Tensor:
        assert self.centroids is not None
        if not self.has_zero_centroid:
            return self.centroids
        return torch.cat([torch.zeros_like(self.centroids[:, :1]), self.centroids[:, 1:]], dim=1)

    def _steps(self, rows: Tensor) -> Tensor:
        """One for each codebook or channel. Finer ones would turn k values into many integers."""
        peaks = rows.detach().abs().amax(tuple(range(1, rows.ndim)), keepdim=True)
        return torch.where(peaks > 0, peaks / self.int_limit, 1)

    def _rounded(self, rows: Tensor) -> Tensor:
        if not self.int_limit:
            return rows
        steps = self._steps(rows)
        # The last term is exactly zero, and passes the gradient straight through.
        return (rows.detach() / steps).round() * steps + (rows - rows.detach())

    def get_extra_state(self) -> Tensor:
        return torch.tensor([int(getattr(self, name)) for name in _FLAGS])

    def set_extra_state(self, state: Tensor) -> None:
        for name, value in zip(_FLAGS, state.tolist(), strict=True):
            setattr(self, name, type(getattr(self, name))(value))

    def adopt_shapes(self, saved: Mapping[str, Any], prefix: str, device: torch.device) -> None:
        """Whether there is a mask, and how many centroids, can depend on the saved weights."""
        for name in ("mask", "scales"):
            values = saved.get(prefix + name)
            setattr(self, name, None if values is None else values.to(device, copy=True))
        centroids = saved.get(f"{prefix}centroids")
        if centroids is None:
            self.centroids = None
        else:
            self.set_centroids(centroids.to(device))


def nearest_centroids(rows: Tensor, centroids: Tensor) -> Tensor:
    """(G, n) for values (G, n). It searches sorted midpoints, so it never holds n × k."""
    ordered, order = centroids.detach().sort(dim=1, stable=True)
    midpoints = (ordered[:, 1:] + ordered[:, :-1]) / 2
    if centroids.shape[1] > _MOST_TO_COUNT:
        return order.gather(1, torch.searchsorted(midpoints, rows.contiguous()))
    below = torch.zeros_like(rows)
    is_above = torch.empty_like(rows)  # as floats, since only those comparisons are vectorised
    for midpoint in midpoints.split(1, dim=1) if midpoints.numel() else ():
        below += torch.gt(rows, midpoint, out=is_above)
    return order.gather(1, below.long())


class _Snap(torch.autograd.Function):
    """Each weight gets its own gradient, and each centroid the sum or mean of its weights'."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, centroids: Tensor, indices: Tensor, averages: bool
    ) -> Tensor:
        ctx.save_for_backward(indices)
        ctx.shape, ctx.averages = centroids.shape, averages
        return centroids.gather(1, indices).view(weight.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (indices,) = ctx.saved_tensors
        # A cluster can have a million terms.
        rows = gradient.reshape(indices.shape).to(widest_float(gradient.device))
        sums = rows.new_zeros(ctx.shape).scatter_add_(1, indices, rows)
        if ctx.averages:
            sums /= (
                torch.zeros_like(sums).scatter_add_(1, indices, torch.ones_like(rows)).clamp_min(1)
            )
        return gradient, sums.to(gradient.dtype), None, None
