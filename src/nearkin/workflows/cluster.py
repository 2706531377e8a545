"""Cluster stored vectors."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nearkin.clustering.kmeans import KMeans
from nearkin.clustering.points import as_matrix, gathered
from nearkin.distributed.collectives import failing_together, on_leader
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.ranks import own_rows
from nearkin.errors import InputError, require
from nearkin.files import PathLike, as_path, write_json
from nearkin.inference.store import read_vectors
from nearkin.outputs import FolderKind, building

FORMAT, FORMAT_VERSION = "nearkin-clusters", 1

_FOLDER = FolderKind("a folder of clusters", FORMAT, "clusters.json", ("labels.npy", "centers.npy"))
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


def cluster(
    vectors: PathLike,
    out: PathLike,
    *,
    clusters: int,
    init: PathLike | None = None,
    seed: int = 0,
    processes: int = 1,
    **options: Any,
) -> dict[str, Any]:
    """Run `KMeans` on a .npy file or an `embed` folder; write `labels.npy` and `centers.npy`.

    `options` are those of `KMeans`. Returns the objective and the spread of cluster sizes, which
    `clusters.json` also holds.
    """
    centers = None if init is None else np.array(_open(as_path("init", init)))
    kmeans = KMeans(clusters, init=centers, random_state=seed).set_params(**options)
    paths = as_path("vectors", vectors), as_path("out", out)
    return run_on_processes(processes, _cluster, *paths, kmeans)


def _cluster(vectors: Path, out: Path, kmeans: KMeans) -> dict[str, Any]:
    join(kmeans.device)
    with failing_together():
        everything = _open(vectors)
    with ExitStack() as held:
        new = on_leader(lambda: held.enter_context(building(out, _FOLDER)))
        summary = _fit_and_write(everything, new, kmeans)
        on_leader(held.close)
    return summary


def _fit_and_write(everything: NDArray[Any], out: Path, kmeans: KMeans) -> dict[str, Any]:
    rows = own_rows(len(everything))
    labels = gathered(torch.from_numpy(kmeans.fit_predict(everything[rows.start : rows.stop])))
    sizes = kmeans.cluster_sizes_
    mean_cost = kmeans.inertia_ / len(everything)
    summary = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "points": len(everything),
        "clusters": kmeans.n_clusters,
        "inertia": kmeans.inertia_,
        "mean_cosine": 1 - mean_cost / 2 if kmeans.spherical else None,
        "iterations": kmeans.n_iter_,
        "algorithm": kmeans.algorithm_,
        "precision": kmeans.precision_,
        "empty_clusters": int((sizes == 0).sum()),
        "sizes": {name: round(float(np.quantile(sizes, at))) for name, at in _QUANTILES.items()},
    }
    on_leader(lambda: _write(out, summary, labels.numpy(), kmeans.cluster_centers_))
    return summary


def _open(path: Path) -> NDArray[Any]:
    fix = "Give a .npy file, or a folder that `nearkin embed` wrote."
    require(path.exists(), f"{path} does not exist. {fix}")
    if path.is_dir():
        return read_vectors(path)[0]
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers. {fix}") from error
    return as_matrix(array)


def _write(out: Path, summary: dict[str, Any], labels: NDArray[Any], centers: NDArray[Any]) -> None:
    np.save(out / "labels.npy", labels)
    np.save(out / "centers.npy", centers)
    write_json(out / _FOLDER.marker, summary)
