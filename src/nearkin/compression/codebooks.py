"""Weight clustering: each layer's weights take only a few values, which train."""

import numpy as np
import torch
from torch import nn

from nearkin.compression.centroids import STARTS, first_centroids, first_centroids_with_zero
from nearkin.compression.layers import Layer, Names, prepare_layers
from nearkin.errors import require, require_choice
from nearkin.progress import log
from nearkin.seeds import generator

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
    for name, layer in layers.items():
        weight, compression = layer.weight, layer.compression
        rows = weight.reshape(len(weight) if per_channel else 1, -1).double().cpu().numpy()
        if rows.shape[1] <= clusters:
            log.warning(
                f"{name} has only {rows.shape[1]} weights a codebook, so it is not clustered."
            )
            continue
        choose = first_centroids_with_zero if name in sparse else first_centroids
        random = generator(seed, "centroids", name)
        centroids = np.stack([choose(row, clusters, start, lloyd_steps, random) for row in rows])
        layer.bake()
        compression.set_centroids(torch.from_numpy(centroids).to(weight))
        compression.is_clustered, compression.has_zero_centroid = True, name in sparse
        compression.averages_gradients, compression.mask = gradients == "mean", None
        if name in sparse:
            compression.mask = layer.weight != 0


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
    layer.compression.set_centroids(values[values.abs().argsort()][None])  # any zero comes first
    layer.compression.is_clustered, layer.compression.has_zero_centroid = True, keep_zero
    return None
