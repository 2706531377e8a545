"""Weight clustering: each layer's weights take only a few values, which train."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nearkin.compression.centroids import STARTS, first_centroids, first_centroids_with_zero
from nearkin.compression.compensation import Compensation
from nearkin.compression.equalizing import channel_sizes
from nearkin.compression.layers import Layer, Names, prepare_layers
from nearkin.errors import require, require_choice
from nearkin.progress import log
from nearkin.seeds import generator

LLOYD_STEPS = 20
MOST_CLUSTERS = 1024


def cluster_weights(
    model: nn.Module,
    clusters: int = 16,
    *,
    start: str = "kmeans++",
    lloyd_steps: int = 0,
    per_channel: bool = False,
    gradients: str = "sum",
    preserve_sparsity: bool = True,
    skip: Names = (),
    seed: int = 0,
) -> None:
    """Snap each weight to the nearest of its layer's centroids. Create the optimiser afterwards.

    Args:
        start: "kmeans++", "linear", "density" or "random"; then `lloyd_steps` of k-means.
        per_channel: give each output channel a codebook of its own.
        gradients: a centroid gets the "sum" or the "mean" of its weights' gradients.
        preserve_sparsity: in a layer with zeros, fix one centroid at zero and keep them there.
    """
    require(2 <= clusters <= MOST_CLUSTERS, f"clusters must be from 2 to 1,024; got {clusters}.")
    require_choice("start", start, STARTS)
    require_choice("gradients", gradients, ("sum", "mean"))
    layers = prepare_layers(model, skip)
    sparse = {name for name, layer in layers.items() if preserve_sparsity and has_zeros(layer)}
    require(
        clusters >= 3 or not sparse,
        "Keeping zeros takes at least 3 clusters: one for zero, and one on each side of it.",
    )
    clustering = Clustering(start, lloyd_steps, per_channel, gradients == "mean", seed)
    for name, layer in layers.items():
        clustering.apply(name, layer, clusters, keeps_zeros=name in sparse)


@dataclass(frozen=True)
class Clustering:
    """How each layer is clustered. See `cluster_weights`."""

    start: str
    lloyd_steps: int
    per_channel: bool
    averages_gradients: bool
    seed: int
    weight_bits: int | None = None  # of the integers that the centroids will become

    def apply(
        self,
        name: str,
        layer: Layer,
        clusters: int,
        keeps_zeros: bool,
        moments: Tensor | None = None,
    ) -> None:
        """With its inputs' `moments`, channels get scales, and rounding errors are compensated."""
        weight = layer.weight
        each = weight[0].numel() if self.per_channel else weight.numel()
        if each <= clusters:
            log.warning(f"{name} has only {each} weights a codebook, so it is not clustered.")
            return
        scales = None
        if moments is not None and not self.per_channel:
            scales = channel_sizes(weight).view(-1, *[1] * (weight.ndim - 1))
        scaled = weight if scales is None else weight / scales
        centroids = self._first_centroids(name, scaled, clusters, keeps_zeros)
        mask = weight != 0 if keeps_zeros else None
        if moments is not None:
            if self.weight_bits:  # rounding them later would move whole clusters, uncompensated
                centroids = _on_integer_grid(centroids, self.weight_bits)
            scaled = Compensation.of(moments, layer.groups, mask).snapped(scaled, centroids, mask)
        layer.latent.detach().copy_(scaled if scales is None else scaled * scales)

        compression = layer.compression
        compression.set_centroids(centroids)
        compression.scales = scales
        compression.is_clustered = True
        compression.has_zero_centroid = keeps_zeros
        compression.averages_gradients = self.averages_gradients
        compression.mask = None
        if keeps_zeros:
            compression.mask = layer.weight != 0

    def _first_centroids(self, name: str, weight: Tensor, count: int, with_zero: bool) -> Tensor:
        rows = weight.reshape(len(weight) if self.per_channel else 1, -1).cpu().double().numpy()
        choose = first_centroids_with_zero if with_zero else first_centroids
        random = generator(self.seed, "centroids", name)
        centroids = [choose(row, count, self.start, self.lloyd_steps, random) for row in rows]
        return torch.from_numpy(np.stack(centroids)).to(weight)


def _on_integer_grid(centroids: Tensor, bits: int) -> Tensor:
    steps: Tensor = centroids.abs().amax(1, keepdim=True).clamp_min(1e-30) / (2 ** (bits - 1) - 1)
    return (centroids / steps).round() * steps


def has_zeros(layer: Layer) -> bool:
    return bool((layer.weight == 0).any())


def take_up_clusters(layer: Layer, keep_zero: bool) -> str | None:
    """Make a layer's distinct values its centroids; or say why they are no codebook."""
    weight = layer.weight
    values = weight.unique()
    if not 2 <= len(values) <= MOST_CLUSTERS:
        return f"it has {len(values):,} distinct values, not 2 to {MOST_CLUSTERS:,}"
    if 2 * int((values != 0).sum()) > int((weight != 0).sum()):
        return "its values hardly repeat"
    layer.bake()
    layer.compression.scales = None
    layer.compression.set_centroids(values[values.abs().argsort()][None])  # any zero comes first
    layer.compression.is_clustered, layer.compression.has_zero_centroid = True, keep_zero
    return None
