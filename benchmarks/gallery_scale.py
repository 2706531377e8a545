"""Searching millions of vectors: python benchmarks/gallery_scale.py ROWSxDIM… [--faiss] [--filters]

The vectors are generated, 20 to an identity, and queries are new points of those identities. All
times are CPU time on one thread. Only the public `Gallery` is used, so another release can be
measured on the same data: give the same --keep, and another --name. See docs/results/galleries.md.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

import nearkin
from harness import GB, add_keep, isolated, peak_gb, print_row, runs_folder
from kmeans_data import fill_with_identities

QUERIES, K, LEAST_RECALL = 500, 10, 0.95
ROUNDS = 5  # the searches take turns, so that other work on the machine slows them alike
FAISS_CELLS_PER_ROOT = (1, 2, 4)
STORES, FILTERED_QUERIES, SHARES = 1000, 20, (0.001, 0.01, 0.5)

Search = Callable[[np.ndarray], np.ndarray]


def generate(folder: Path, rows: int, dim: int) -> None:
    """The vectors, then the queries; and each query's true neighbours."""
    folder.mkdir(exist_ok=True)
    points = np.lib.format.open_memmap(folder / "all.npy", "w+", np.float32, (rows + QUERIES, dim))
    fill_with_identities(points, rows // 20)
    vectors, queries = load(folder)
    best, ids = np.full((QUERIES, K), -np.inf), np.zeros((QUERIES, K), int)
    for start in range(0, rows, 10_000):
        cosines = queries @ vectors[start : start + 10_000].T
        for query in np.flatnonzero(cosines.max(1) > best[:, 0]):
            better = np.flatnonzero(cosines[query] > best[query, 0])
            joined = np.append(best[query], cosines[query, better])
            kept = joined.argsort()[-K:]
            best[query], ids[query] = joined[kept], np.append(ids[query], start + better)[kept]
    np.save(folder / "exact.npy", ids)


def load(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    points = np.asarray(np.load(folder / "all.npy", mmap_mode="r"))
    return points[:-QUERIES], points[-QUERIES:].copy()


def make_model(path: Path, dim: int) -> None:
    """A gallery needs a model of its vectors' width, though it embeds nothing here."""
    from nearkin.data.synthetic import write_beetles

    beetles = write_beetles(path.parent / f"beetles-{dim}", range(8), 4, size=32)
    tiny = {"backbone": "test_resnet", "weights": "none", "size": 32, "steps": 1, "holdout": 0}
    nearkin.train(beetles, path.with_suffix(""), dim=dim, **tiny)
    nearkin.export(path.with_suffix(""), path)


def enrol(path: Path, model: Path) -> tuple[float, float, float]:
    """The CPU seconds, the peak memory with mapped files, and the disk over the raw vectors."""
    vectors = load(path.parent)[0]
    gallery = nearkin.Gallery.create(path, model)
    started = time.process_time()
    gallery.add_vectors(vectors, np.arange(len(vectors)) // 20)  # `nearest` never reads labels
    seconds = time.process_time() - started
    stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    return seconds, peak_gb(), stored / vectors.nbytes


def measure(folder: Path, search: Search) -> tuple[float, float]:
    """Recall, and the median milliseconds of one query."""
    recalls, seconds = [], []
    for query, exact in zip(load(folder)[1], np.load(folder / "exact.npy"), strict=True):
        started = time.process_time()
        found = search(query[None])
        seconds.append(time.process_time() - started)
        recalls.append(np.isin(exact, found).mean())
    return np.mean(recalls), 1e3 * median(seconds)


def with_gallery(path: Path) -> Search:
    gallery = nearkin.Gallery.open(path)
    return lambda query: gallery.nearest(query, K)[1]


def searching_peak(path: Path) -> float:
    measure(path.parent, with_gallery(path))
    return peak_gb()


def with_faiss(folder: Path, cells: int) -> Search:
    """IVF, all in memory, at the fewest probes that reach the recall."""
    import faiss

    if not (path := folder / f"faiss-{cells}").exists():
        vectors = load(folder)[0]
        index = faiss.index_factory(
            vectors.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT
        )
        index.train(vectors[: 40 * cells])
        index.add(vectors)
        faiss.write_index(index, str(path))
    index = faiss.read_index(str(path))

    def search(query: np.ndarray) -> np.ndarray:
        return index.search(query, K)[1]

    while measure(folder, search)[0] < LEAST_RECALL:
        index.nprobe += 1 + index.nprobe // 8
    return search


def compare(folders: list[Path], name: str, has_faiss: bool) -> None:
    searches = {(folder, name): with_gallery(folder / name) for folder in folders}
    for folder in folders * has_faiss:
        for factor in FAISS_CELLS_PER_ROOT:
            cells = round(factor * len(load(folder)[0]) ** 0.5)
            searches[folder, f"faiss, {cells:,} cells"] = with_faiss(folder, cells)
    rounds = [
        [measure(folder, search) for (folder, _), search in searches.items()]
        for _ in range(1 + ROUNDS)  # the first fills the file cache
    ]
    print_row("Vectors", "Search", f"Recall@{K}", "Milliseconds")
    for (folder, title), figures in zip(searches, np.median(rounds[1:], axis=0), strict=True):
        print_row(folder.name, title, *(f"{figure:.3f}" for figure in figures))


def with_filters(path: Path, model: Path) -> None:
    """Each vector is in the store of its nearest seed, and on one of two shelves by chance.

    Its label names both. A filter takes the stores nearest to the query, or the farthest, or one
    shelf of stores anywhere. The time is that of a filter's second query.
    """
    (vectors, queries), random = load(path.parent), np.random.default_rng(0)
    seeds = vectors[:STORES]
    parts = np.array_split(vectors, len(vectors) // 1000)
    stores = np.concatenate([(part @ seeds.T).argmax(1) for part in parts])
    labels = 2 * stores + random.integers(2, size=len(stores))
    if not path.exists():
        nearkin.Gallery.create(path, model).add_vectors(vectors, labels)
    gallery, sizes = nearkin.Gallery.open(path), np.bincount(labels, minlength=2 * STORES)
    figures: dict[tuple[float, str], list[tuple[float, float]]] = {}
    for query in queries[:FILTERED_QUERIES]:
        cosines, nearest = vectors @ query, np.argsort(-(seeds @ query).repeat(2))
        orders = {"near": nearest, "far": nearest[::-1], "anywhere": 2 * random.permutation(STORES)}
        for share in SHARES:
            for place, order in orders.items():
                chosen = order[: 1 + np.searchsorted(sizes[order].cumsum(), share * len(vectors))]
                passing = np.flatnonzero(np.isin(labels, chosen))
                exact = passing[np.argpartition(cosines[passing], -K)[-K:]]
                for _ in ("first", "second"):
                    started = time.process_time()
                    found = gallery.nearest(query, K, where={"label": chosen.tolist()})[1]
                    seconds = time.process_time() - started
                row = np.isin(exact, found).mean(), 1e3 * seconds
                figures.setdefault((share, place), []).append(row)
    print_row("Vectors", "Kept", "Where", f"Recall@{K}", "Mean milliseconds")
    for (share, place), rows in figures.items():
        recall, milliseconds = np.mean(rows, axis=0)
        print_row(path.parent.name, f"{share:.1%}", place, f"{recall:.3f}", f"{milliseconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", help="such as 1000000x512")
    parser.add_argument("--faiss", action="store_true", help="Compare with faiss too.")
    parser.add_argument("--filters", action="store_true", help="Measure filters instead.")
    parser.add_argument("--name", default="gallery", help="Of the gallery in the kept folder.")
    add_keep(parser)
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the processes below
    with runs_folder(arguments.keep) as kept:
        for size in arguments.sizes:
            rows, dim = map(int, size.split("x"))
            path, model = kept / size / arguments.name, kept / f"model-{dim}.onnx"
            if not model.exists():
                isolated(make_model, model, dim)
            if not (kept / size / "exact.npy").exists():
                isolated(generate, kept / size, rows, dim)
            if arguments.filters:
                isolated(with_filters, path.with_name(f"{path.name}-of-stores"), model)
                continue
            if not path.exists():
                seconds, peak, disk = isolated(enrol, path, model)
                print(f"{size}: enrolled in {seconds:.0f} CPU seconds, with {peak:.1f} GB at the")
                print(
                    f"peak. The disk holds {disk:.2f} times the raw {4 * rows * dim / GB:.2f} GB."
                )
            print(
                f"{size}: searching peaks at {isolated(searching_peak, path):.2f} GB.", flush=True
            )
        if not arguments.filters:
            folders = [kept / size for size in arguments.sizes]
            isolated(compare, folders, arguments.name, arguments.faiss)


if __name__ == "__main__":
    main()
