"""A clustering round at scale, on two processes: python benchmarks/pseudo_labels.py

2 million stored embeddings of width 128 become 200,000 classes, and the head then trains on them.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import nearkin
from harness import median_seconds, on_processes, peak_gb, print_hardware, print_row, timed
from kmeans_data import fill_with_identities
from nearkin.clustering.pseudo_labels import as_classes, class_means, kmeans_labels
from nearkin.distributed.group import join
from nearkin.distributed.messages import all_objects
from nearkin.distributed.ranks import own_rows
from nearkin.training.heads import start_centers

IMAGES, CLASSES, DIM, BATCH = 2_000_000, 200_000, 128, 256


def one_round(file: Path) -> tuple[str, ...]:
    device, own = join("cpu"), own_rows(IMAGES)
    vectors = torch.from_numpy(np.load(file, mmap_mode="r")[own.start : own.stop].copy())

    def cluster() -> tuple[torch.Tensor, nearkin.MarginSoftmax]:
        labels = as_classes(kmeans_labels(vectors, CLASSES, 0, device)[0], np.full(IMAGES, -1))
        count, labels = int(labels.max()) + 1, labels[own.start : own.stop]
        head = nearkin.MarginSoftmax(count, DIM, nearkin.ArcFace(28, 0.3), sample_rate=0.25)
        start_centers(head, class_means(vectors, labels, count))
        return torch.from_numpy(np.where(labels < 0, -100, labels)), head

    (labels, head), seconds = timed(cluster)
    optimizer = nearkin.RowAdamW(head.parameters())

    def step() -> None:
        rows = torch.randint(len(own), (len(own_rows(BATCH)),))
        head(vectors[rows].requires_grad_(), labels[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()

    each, peak = median_seconds(step, 20), max(all_objects(peak_gb()))
    return (
        f"{head.num_classes:,}",
        f"{seconds:.0f}",
        f"{each:.2f}",
        f"{head.top1:.0%}",
        f"{peak:.1f}",
    )


if __name__ == "__main__":
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "embeddings.npy"
        np.save(path, fill_with_identities(np.empty((IMAGES, DIM), np.float32), IMAGES // 25))
        print_row(
            "Classes of two or more", "Round, s", "Head step, s", "Top-1", "Peak GB a process"
        )
        print_row(*on_processes(2, one_round, path))
