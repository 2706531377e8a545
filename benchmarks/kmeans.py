"""k-means beside faiss and SuperKMeans: python benchmarks/kmeans.py [--plot FILE] [PART…]

The parts are fashion, identities, omniglot, ranks and million; omniglot needs --omniglot FOLDER.
Time covers fitting and labelling every point. Quality is the mean cosine of points to their
cluster's mean.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import sparse

import nearkin
from fashion import FOLDER
from harness import AnonymousPeak, isolated, print_hardware, print_row, timed
from kmeans_data import fashion_features, fill_with_identities, resnet_features
from nearkin.kernels.nearest import fast_precisions

PARTS = ("fashion", "identities", "omniglot", "ranks", "million")
QUALITY_BAR = 0.999  # of faiss's, after ten iterations on all points

FLAT = {"hierarchical": False, "sampling_fraction": 1.0}
NESTED = {"hierarchical": True}
CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    "faiss, 10 iterations": ("faiss", {"niter": 10}),
    "SuperKMeans flat": ("superkmeans", FLAT),
    "SuperKMeans flat, 7 iterations": ("superkmeans", FLAT | {"iters": 7}),
    "SuperKMeans flat, rabitq": ("superkmeans", FLAT | {"quantizer": "rabitq"}),
    "SuperKMeans hierarchical": ("superkmeans", NESTED),
    "SuperKMeans hierarchical, 2 refinements": ("superkmeans", NESTED | {"iters_refinement": 2}),
    "SuperKMeans hierarchical, 4 refinements": ("superkmeans", NESTED | {"iters_refinement": 4}),
    "nearkin": ("nearkin", {}),
}
if "int8" in fast_precisions():  # without the instructions it is several times slower than float32
    CONTENDERS["SuperKMeans flat, sq8"] = ("superkmeans", FLAT | {"quantizer": "sq8"})


def quality(x: np.ndarray, labels: np.ndarray) -> float:
    members = sparse.csr_array((np.ones(len(x)), (labels.astype(np.int64), np.arange(len(x)))))
    return float(np.linalg.norm(members @ x, axis=1).sum() / len(x))


def contend(library: str, options: dict[str, Any], file: Path, k: int) -> tuple[float, float]:
    """Seconds and quality. A fit of under five seconds runs three times, and the fastest counts."""
    x = np.load(file)
    if library == "faiss":
        import faiss

        def fit() -> np.ndarray:
            model = faiss.Kmeans(
                x.shape[1], k, spherical=True, min_points_per_centroid=1, **options
            )
            model.train(x)
            return model.assign(x)[1]

    elif library == "superkmeans":
        from superkmeans import SuperKMeans

        def fit() -> np.ndarray:
            model = SuperKMeans(k, x.shape[1], angular=True, **options)
            return model.assign_training_points(x, model.train(x))

    else:
        estimator = nearkin.KMeans(k, **options)

        def fit() -> np.ndarray:
            return estimator.fit_predict(x)

    labels, seconds = timed(fit)
    if seconds < 5:
        seconds = min(seconds, timed(fit)[1], timed(fit)[1])
    return seconds, quality(x, labels)


def race(title: str, file: Path, k: int) -> dict[str, tuple[float, float]]:
    print_row(title, "Seconds", "Quality")
    results = {}
    for name, (library, options) in CONTENDERS.items():
        results[name] = seconds, score = isolated(contend, library, options, file, k)
        print_row(name, f"{seconds:.2f}", f"{score:.5f}")
    bar = QUALITY_BAR * results["faiss, 10 iterations"][1]
    seconds, name = min((s, n) for n, (s, q) in results.items() if q >= bar and n != "nearkin")
    ratio = seconds / results["nearkin"][0]
    print(f"Bar {bar:.5f}. Fastest peer to reach it: {name}. nearkin: {ratio:.1f}×\n")
    return results


def plot(races: dict[str, dict[str, tuple[float, float]]], file: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    panels = figure.subplots(1, len(races), squeeze=False)[0]
    for axes, (title, results) in zip(panels, races.items(), strict=True):
        for name, point in results.items():
            marker = {"faiss": "s", "superkmeans": "o", "nearkin": "*"}[CONTENDERS[name][0]]
            axes.plot(*point, marker, markersize=16 if marker == "*" else 7, label=name)
        bar = QUALITY_BAR * results["faiss, 10 iterations"][1]
        axes.axhline(bar, color="grey", linestyle=":", label="99.9% of faiss")
        axes.set(
            title=title, xscale="log", xlabel="seconds", ylabel="mean cosine to the cluster's mean"
        )
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(file, dpi=90)


def fit_from_map(file: Path, k: int) -> tuple[float, float, float, float]:
    """Seconds, peak GB beside the map, mean cosine, and the cosine lost to exact assignment."""
    x, kmeans = np.load(file, mmap_mode="r"), nearkin.KMeans(k)
    with AnonymousPeak() as memory:
        labels, seconds = timed(kmeans.fit_predict, x)
    rows = np.sort(np.random.default_rng(0).choice(len(x), 5000, replace=False))
    ours, exact = (
        (x[rows] * kmeans.cluster_centers_[chosen]).sum(1).mean()
        for chosen in (labels[rows], kmeans.predict(x[rows]))
    )
    return seconds, memory.gb, 1 - kmeans.inertia_ / len(x) / 2, exact - ours


def million(scratch: Path) -> None:
    print_row(
        "Points, clusters", "Seconds", "Ratio", "GB beside the map", "Cosine", "Lost to exact"
    )
    first = None
    for count in (1_000_000, 10_000_000):
        file = scratch / "map.npy"
        fill_with_identities(
            np.lib.format.open_memmap(file, "w+", np.float32, (count, 128)), count // 25
        ).flush()
        seconds, memory, cosine, lost = isolated(fit_from_map, file, count // 10)
        first = first or seconds
        cells = (
            f"{seconds:.0f}",
            f"{seconds / first:.1f}×",
            f"{memory:.1f}",
            f"{cosine:.4f}",
            f"{lost:.5f}",
        )
        print_row(f"{count:,}, {count // 10:,}", *cells)


def main(given: argparse.Namespace, scratch: Path) -> None:
    parts, cache = given.parts, given.cache
    print_hardware()
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        # faiss's OpenBLAS does not know recent CPUs, and runs far slower without this.
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
    races = {}
    if {"fashion", "ranks"} & set(parts):
        fashion_features(given.fashion, cache)
    if "fashion" in parts:
        title = "70,000 × 512, K = 2,000"
        races[title] = race(title, cache, 2000)
    if "identities" in parts:
        np.save(
            scratch / "x.npy", fill_with_identities(np.empty((500_000, 128), np.float32), 20_000)
        )
        title = "500,000 × 128, K = 10,000"
        races[title] = race(title, scratch / "x.npy", 10_000)
    if given.plot and races:
        plot(races, given.plot)
    if "omniglot" in parts:
        drawings = sorted(given.omniglot.rglob("*.png"))
        characters = len({file.parent for file in drawings})
        np.save(scratch / "x.npy", resnet_features(drawings))
        race(f"{len(drawings):,} × 512, K = {characters:,}", scratch / "x.npy", characters)
    if "ranks" in parts:
        print_row("Processes", "Inertia", "Mean cosine")
        for processes in (1, 2, 3):
            summary = nearkin.cluster(cache, scratch / "out", clusters=2000, processes=processes)
            print_row(processes, f"{summary['inertia']:.2f}", f"{summary['mean_cosine']:.6f}")
    if "million" in parts:
        million(scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=PARTS)
    parser.add_argument("--omniglot", type=Path)
    parser.add_argument("--fashion", type=Path, default=FOLDER)
    parser.add_argument(
        "--cache", type=Path, default=Path(tempfile.gettempdir()) / "fashion-features.npy"
    )
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if "omniglot" in arguments.parts and arguments.omniglot is None:
        parser.error("the part omniglot needs --omniglot FOLDER")
    with tempfile.TemporaryDirectory() as folder:
        main(arguments, Path(folder))
