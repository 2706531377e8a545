"""Ranking metrics and re-ranking at scale: python benchmarks/metrics.py [ranking] [reranking]"""

import sys

import numpy as np

import nearkin
from harness import isolated, peak_gb, print_hardware, print_row, timed

DIM = 256


def identities(queries: int, gallery: int, noise: float) -> tuple[np.ndarray, ...]:
    """Queries, their labels, a gallery and its labels, with about 25 gallery items an identity."""
    random = np.random.default_rng(0)
    centers = random.standard_normal((gallery // 25, DIM), np.float32)
    labels = random.integers(len(centers), size=queries + gallery)
    vectors = centers[labels] + noise * random.standard_normal((len(labels), DIM), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[:queries], labels[:queries], vectors[queries:], labels[queries:]


def ours(
    queries: int, gallery: int, noise: float, rerank: bool = False
) -> tuple[float, float, float]:
    data = identities(queries, gallery, noise)
    metrics, seconds = timed(nearkin.retrieval_metrics, *data, rerank=rerank)
    return seconds, peak_gb(), metrics["map"]


def argsort_seconds(queries: int, gallery: int, noise: float) -> float:
    """The product and the sort alone, in blocks. Computing metrics from them would add more."""
    asked, _, searched, _ = identities(queries, gallery, noise)
    blocks = np.array_split(asked, len(asked) // 256)
    return timed(lambda: [np.argsort(block @ searched.T)[0, 0] for block in blocks])[1]


def ranking() -> None:
    size = 11_659, 82_161
    baseline = isolated(argsort_seconds, *size, 2.0)
    print_row("11,659 × 82,161 × 256", "mAP", "Seconds", "Speed-up", "Peak GB")
    print_row("NumPy product and argsort", "", f"{baseline:.1f}", "1×", "")
    for name, noise in (("a useful model", 2.0), ("random vectors", 100.0)):
        seconds, peak, score = isolated(ours, *size, noise)
        print_row(
            f"nearkin, {name}",
            f"{score:.1%}",
            f"{seconds:.1f}",
            f"{baseline / seconds:.1f}×",
            f"{peak:.2f}",
        )


def reranking() -> None:
    print_row("Re-ranking, width 256", "mAP", "Seconds", "Peak GB")
    for queries, gallery in ((3_368, 15_913), (33_680, 159_130)):
        seconds, peak, score = isolated(ours, queries, gallery, 2.0, True)
        print_row(f"{queries:,} × {gallery:,}", f"{score:.1%}", f"{seconds:.1f}", f"{peak:.2f}")


if __name__ == "__main__":
    print_hardware()
    for part in sys.argv[1:] or ("ranking", "reranking"):
        {"ranking": ranking, "reranking": reranking}[part]()
