"""The neighbour graph: python benchmarks/neighbors.py ROWS… [--faiss]

The vectors are generated, 20 to an identity, of width 128. Times include building the index.
"""

import argparse

import numpy as np
import torch

from harness import print_hardware, print_row, timed
from kmeans_data import fill_with_identities
from nearkin.clustering.neighbor_graph import nearest_rows
from nearkin.kernels.neighbors import top_k

WIDTH, K, CHECKED, LEAST_RECALL = 128, 20, 2000, 0.95
TIMED = 10_000  # of faiss's queries. It answers each alone, so the others take as long each


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """Of the K nearest other vectors. Column 0 is the query itself."""
    return float((exact[:, 1:, None] == found[:CHECKED, None]).any(2).mean())


def with_faiss(points: np.ndarray, exact: np.ndarray, kind: str) -> None:
    """Its effort grows until it reaches the recall. That tuning is not timed."""
    import faiss

    cells = round(4 * len(points) ** 0.5)
    recipe, setting = {"IVF": (f"IVF{cells},Flat", "nprobe"), "HNSW": ("HNSW16", "efSearch")}[kind]
    index = faiss.index_factory(WIDTH, recipe, faiss.METRIC_INNER_PRODUCT)
    building = timed(index.train, points)[1] + timed(index.add, points)[1]
    for effort in np.unique(np.geomspace(4, 4096, 41).round()):
        faiss.ParameterSpace().set_index_parameter(index, setting, effort)
        if (reached := recall(index.search(points[:CHECKED], K + 1)[1], exact)) >= LEAST_RECALL:
            break
    searching = timed(index.search, points[:TIMED], K + 1)[1] * len(points) / TIMED
    name = f"faiss {kind}, {setting} {effort:.0f}"
    print_row(f"{len(points):,}", name, f"{reached:.3f}", f"{building:.0f} + {searching:.0f}")


def warm_up() -> None:
    """Or the first size would pay for imports and compiling, which would flatter the scaling."""
    table = torch.from_numpy(fill_with_identities(np.empty((60_000, WIDTH), np.float32), 3000))
    nearest_rows(table, table, K + 1)


def measure(rows: int, peers: list[str]) -> None:
    points = fill_with_identities(np.empty((rows, WIDTH), np.float32), rows // 20)
    table = torch.from_numpy(points)
    exact = top_k(table[:CHECKED], table, K + 1)[1].numpy()
    (_, found), seconds = timed(nearest_rows, table, table, K + 1)
    print_row(f"{rows:,}", "nearkin", f"{recall(found.numpy(), exact):.3f}", f"{seconds:.1f}")
    for kind in peers:
        with_faiss(points, exact, kind)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--faiss", action="store_const", const=["IVF", "HNSW"], default=[])
    given = parser.parse_args()
    print_hardware()
    warm_up()
    print_row("Vectors", "Method", "Recall", "Seconds")
    for count in given.rows:
        measure(count, given.faiss)
