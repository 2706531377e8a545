"""Dividing many vectors into k-means cells, and measuring how many cells a query must open."""

import math
import warnings

import numpy as np
import torch

from nearkin.clustering.kmeans import KMeans
from nearkin.galleries.rows import Integers, Vectors
from nearkin.galleries.segment import Cells
from nearkin.kernels.neighbors import top_k
from nearkin.progress import log, quietly
from nearkin.seeds import generator

_CELLS_PER_ROOT = 4  # times the square root of the rows
_MOST_ROWS_PER_CELL = 250  # on average; the centre of a fuller one says too little about its rows
_KMEANS_STEPS = 8
_TRIED_QUERIES = 500
_NEIGHBORS = 10
_RECALL = 0.97


def find_cells(vectors: Vectors) -> tuple[Cells, Integers]:
    """The cells, and the order of rows that puts each cell's together."""
    count = round(
        max(_CELLS_PER_ROOT * math.sqrt(len(vectors)), len(vectors) / _MOST_ROWS_PER_CELL)
    )
    log.info(f"Indexing {len(vectors):,} vectors in {count:,} cells.")
    with quietly():  # that it stopped early is no news
        kmeans = KMeans(count, max_iter=_KMEANS_STEPS, distributed=False).fit(vectors)
    labels = kmeans.labels_
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(count + 1))
    probes = _probes_needed(vectors, kmeans.cluster_centers_, labels)
    return Cells(kmeans.cluster_centers_, starts, np.array([probes])), order


def _probes_needed(vectors: Vectors, centers: Vectors, labels: Integers) -> int:
    """Some rows play new queries, so each is taken out of its own cell's centre first."""
    tried = np.sort(generator("cells").choice(len(vectors), _TRIED_QUERIES, replace=False))
    queries = np.array(vectors[tried])
    with warnings.catch_warnings(action="ignore"):  # the map is read-only, and is only read
        found = top_k(torch.from_numpy(queries), torch.from_numpy(vectors), _NEIGHBORS + 1)[1]
    nearness = queries @ centers.T  # (queries, cells)
    for query, row in enumerate(tried):
        others = vectors[labels == labels[row]].sum(0) - vectors[row]
        nearness[query, labels[row]] = others @ vectors[row] / max(np.linalg.norm(others), 1e-6)
    ranks = np.argsort(np.argsort(-nearness))
    needed = np.take_along_axis(ranks, labels[found[:, 1:].numpy()], axis=1) + 1
    return math.ceil(np.quantile(needed, _RECALL))
