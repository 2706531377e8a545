"""Searching millions of vectors: python benchmarks/gallery_scale.py ROWSxDIM… [--faiss]

The vectors are generated, 20 to an identity, and queries are new points of those identities. Each
gallery is searched by a new process. See docs/results/galleries.md.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

import nearkin
from harness import add_keep, isolated, peak_gb, print_row, runs_folder, timed
from kmeans_data import fill_with_identities

QUERIES, K, LEAST_RECALL = 200, 10, 0.95


def build(folder: Path, rows: int, dim: int) -> tuple[float, float]:
    """Returns the CPU seconds of enrolling, and the peak memory, with mapped files."""
    import torch  # not at the top, where it would count in each search's memory

    from nearkin.data.synthetic import write_beetles
    from nearkin.kernels.neighbors import top_k

    folder.mkdir(exist_ok=True)
    points = np.lib.format.open_memmap(folder / "all.npy", "w+", np.float32, (rows + QUERIES, dim))
    fill_with_identities(points, rows // 20)
    everything = torch.from_numpy(points)
    np.save(folder / "exact.npy", top_k(everything[rows:], everything[:rows], K)[1])
    beetles = write_beetles(folder / "beetles", range(8), 4, size=32)
    tiny = {"backbone": "test_resnet", "weights": "none", "size": 32, "steps": 1, "holdout": 0}
    nearkin.train(beetles, folder / "run", dim=dim, **tiny)
    nearkin.export(folder / "run", folder / "model.onnx")
    gallery = nearkin.Gallery.create(folder / "gallery", folder / "model.onnx")
    started = time.process_time()
    gallery.add_vectors(points[:rows], np.arange(rows) // 20)  # `nearest` never reads labels
    return time.process_time() - started, peak_gb()


def measure(
    folder: Path, search: Callable[[np.ndarray], np.ndarray], count: int = QUERIES
) -> tuple[float, float]:
    """Recall, and the median milliseconds of one query."""
    queries = np.array(np.load(folder / "all.npy", mmap_mode="r")[-QUERIES:][:count])
    for _ in ("to fill the page cache", "to measure"):
        found, seconds = zip(*(timed(search, query[None]) for query in queries), strict=True)
    pairs = zip(found, np.load(folder / "exact.npy"), strict=False)
    return np.mean([np.isin(exact, ids).mean() for ids, exact in pairs]), 1e3 * median(seconds)


def with_nearkin(folder: Path) -> tuple[float, float, float]:
    gallery = nearkin.Gallery.open(folder / "gallery")
    return *measure(folder, lambda query: gallery.nearest(query, K)[1]), peak_gb()


def with_numpy(folder: Path) -> tuple[float, float, float]:
    vectors = np.load(folder / "all.npy")[:-QUERIES]
    return *measure(folder, lambda q: np.argpartition(vectors @ q[0], -K)[-K:], 10), peak_gb()


def with_faiss(folder: Path) -> tuple[float, float, float]:
    """IVF with as many cells as the gallery, at the fewest probes that reach the recall."""
    import faiss

    vectors = np.load(folder / "all.npy", mmap_mode="r")[:-QUERIES]
    cells = round(4 * len(vectors) ** 0.5)
    index = faiss.index_factory(vectors.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[: 40 * cells])
    index.add(vectors)
    while True:
        recall, milliseconds = measure(folder, lambda query: index.search(query, K)[1])
        if recall >= LEAST_RECALL:
            return recall, milliseconds, peak_gb()
        index.nprobe += 1 + index.nprobe // 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", help="such as 1000000x512")
    parser.add_argument("--faiss", action="store_true", help="Compare with faiss too.")
    add_keep(parser)
    arguments = parser.parse_args()
    with runs_folder(arguments.keep) as kept:
        for size in arguments.sizes:
            if not (kept / size / "gallery").exists():
                seconds, peak = isolated(build, kept / size, *map(int, size.split("x")))
                print(f"{size}: enrolled in {seconds:.0f} CPU seconds; peak {peak:.1f} GB.")
        print_row("Vectors", "Search", f"Recall@{K}", "Milliseconds", "Peak GB")
        for search in [with_nearkin, with_numpy] + [with_faiss] * arguments.faiss:
            for size in arguments.sizes:
                figures = isolated(search, kept / size)
                name = search.__name__.removeprefix("with_")
                print_row(size, name, *(f"{figure:.3f}" for figure in figures))


if __name__ == "__main__":
    main()
