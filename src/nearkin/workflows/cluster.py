"""Cluster stored vectors."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.clustering.communities import find_communities
from nearkin.clustering.group_table import name_groups, write_group_table
from nearkin.clustering.kmeans import KMeans
from nearkin.clustering.points import as_matrix, gathered
from nearkin.distributed.group import choose_device, join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import failing_together, on_leader
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.folder import EmbedFolder, read_embed_folder
from nearkin.errors import InputError, require
from nearkin.files import PathLike, as_path, write_json
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import sums_by_label, unit_rows
from nearkin.metrics.comparison import unit_vectors
from nearkin.outputs import FolderKind, building
from nearkin.pages.groups_page import write_groups_page
from nearkin.progress import log
from nearkin.records import as_dict, inline, optional
from nearkin.wording import some_of

FORMAT, FORMAT_VERSION = "nearkin-clusters", 1

_TABLE_FILE, _PAGE_FILE = "groups.csv", "groups.html"
_FILES = ("labels.npy", "centers.npy", _TABLE_FILE, _PAGE_FILE)
_FOLDER = FolderKind("a folder of clusters", FORMAT, "clusters.json", _FILES)
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}
_MOST_GROUPED = 200_000  # vectors; networkx's Louvain is plain Python
_MOST_LISTED = 1_000_000  # images in the table
_ROWS_AT_A_TIME = 1 << 14


@dataclass(frozen=True)
class Fit:
    inertia: float
    mean_cosine: float | None
    iterations: int
    algorithm: str
    precision: str


@dataclass(frozen=True, kw_only=True)
class ClusterSummary:
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    points: int
    clusters: int
    fit: Fit = inline()
    empty_clusters: int
    sizes: dict[str, int]
    table: str | None = optional()
    page: str | None = optional()


class _Clusters(NamedTuple):
    labels: NDArray[np.int64]
    centers: NDArray[Any]
    fit: Fit


def cluster(
    vectors: PathLike,
    out: PathLike,
    *,
    clusters: int | None = None,
    init: PathLike | None = None,
    seed: int = 0,
    processes: int = 1,
    **options: Any,
) -> dict[str, Any]:
    """Group the vectors of a .npy file or an `embed` folder; write `labels.npy` and `centers.npy`.

    With `clusters` it runs `KMeans`, and `options` are those of `KMeans`. Without, it finds the
    number of groups itself. An `embed` folder also gets `groups.csv` and `groups.html`. Returns the
    objective and the spread of cluster sizes, which `clusters.json` also holds.
    """
    paths = as_path("vectors", vectors), as_path("out", out)
    if clusters is None:
        device = options.pop("device", "auto")
        given = {"processes": processes != 1, "init": init is not None}
        unused = [*options, *filter(given.get, given)]
        require(
            not unused, f"Without --clusters, k-means does not run. Leave out {some_of(unused)}."
        )
        return as_dict(_cluster(*paths, device, partial(_find_groups, seed=seed, device=device)))
    centers = None if init is None else np.array(_open(as_path("init", init)))
    kmeans = KMeans(clusters, init=centers, random_state=seed).set_params(**options)
    solve = partial(_fit, kmeans)
    return as_dict(run_on_processes(processes, _cluster, *paths, kmeans.device, solve))


def _cluster(
    vectors: Path, out: Path, device: str, solve: Callable[[NDArray[Any]], _Clusters]
) -> ClusterSummary:
    join(device)
    with failing_together():
        everything = _open(vectors)
    with ExitStack() as held:
        new = on_leader(lambda: held.enter_context(building(out, _FOLDER)))
        found = solve(everything)
        summary = on_leader(lambda: _write(new, found, vectors))
        on_leader(held.close)
    return summary


def _fit(kmeans: KMeans, everything: NDArray[Any]) -> _Clusters:
    rows = own_rows(len(everything))
    labels = gathered(torch.from_numpy(kmeans.fit_predict(everything[rows.start : rows.stop])))
    cosine = 1 - kmeans.inertia_ / len(everything) / 2 if kmeans.spherical else None
    fit = Fit(kmeans.inertia_, cosine, kmeans.n_iter_, kmeans.algorithm_, kmeans.precision_)
    return _Clusters(labels.numpy(), kmeans.cluster_centers_, fit)


def _find_groups(everything: NDArray[Any], seed: int, device: str) -> _Clusters:
    require(
        len(everything) <= _MOST_GROUPED,
        f"The number of groups can be found for up to {_MOST_GROUPED:,} vectors, and there are "
        f"{len(everything):,}. Give --clusters N.",
    )
    points = unit_vectors("vectors", np.array(everything, np.float32))
    labels = find_communities(points.to(choose_device(device)), seed)
    sums = sums_by_label(points, torch.tensor(labels), labels.max() + 1)
    mean_cosine = float(sums.norm(dim=1).sum()) / len(points)
    fit = Fit(2 * len(points) * (1 - mean_cosine), mean_cosine, 1, "louvain", "fp32")
    return _Clusters(labels, unit_rows(sums).numpy(), fit)


def _open(path: Path) -> NDArray[Any]:
    fix = "Give a .npy file, or a folder that `nearkin embed` wrote."
    require(path.exists(), f"{path} does not exist. {fix}")
    if path.is_dir():
        return read_embed_folder(path).vectors
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers. {fix}") from error
    return as_matrix(array)


def _write(out: Path, found: _Clusters, vectors: Path) -> ClusterSummary:
    sizes = np.bincount(found.labels[found.labels >= 0], minlength=len(found.centers))
    summary = ClusterSummary(
        points=len(found.labels),
        clusters=len(found.centers),
        fit=found.fit,
        empty_clusters=int((sizes == 0).sum()),
        sizes={name: round(float(np.quantile(sizes, at))) for name, at in _QUANTILES.items()},
    )
    np.save(out / "labels.npy", found.labels)
    np.save(out / "centers.npy", found.centers)
    if vectors.is_dir() and len(found.labels) > _MOST_LISTED:
        log.info(f"{_TABLE_FILE} is written for up to {_MOST_LISTED:,} images. Use labels.npy.")
    elif vectors.is_dir():
        _write_groups(out, found, read_embed_folder(vectors))
        summary = replace(summary, table=_TABLE_FILE, page=_PAGE_FILE)
    write_json(out / _FOLDER.marker, as_dict(summary))
    return summary


def _write_groups(out: Path, found: _Clusters, store: EmbedFolder) -> None:
    parts = spans(len(found.labels), _ROWS_AT_A_TIME)
    fits = np.concatenate(
        [np.vecdot(store.vectors[s], found.centers[found.labels[s]]) for s in parts]
    )
    names = name_groups(store.catalog, len(found.centers))
    write_group_table(out / _TABLE_FILE, store.catalog, found.labels, names, fits)
    write_groups_page(out / _PAGE_FILE, store.catalog, store.vectors, found.labels, names, fits)
