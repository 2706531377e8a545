"""Heads under label noise: python benchmarks/noisy_labels.py OMNIGLOT [--size N] [--epochs N]

30% of the training labels move to another class at random. Each head is scored on test/, and on
a clean tenth of the training classes that it never saw. Recommendations come from the latter.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import nearkin
from harness import print_hardware, print_row
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table

FLIPPED = 0.3
HEADS = {
    "plain": {},
    "sampled": {"sample_rate": 0.1},
    "filtered": {"filter_above": 0.4},
    "sub-centres": {"sub_centers": 3},
}


def write_tables(train: Path, folder: Path) -> None:
    catalog, random = read_catalog(train), np.random.default_rng(0)
    held, kept = np.split(
        random.permutation(catalog.labels.names.tolist()), [catalog.num_classes // 10]
    )
    records = [r._replace(path=str(train.resolve() / r.path)) for r in catalog]
    write_table(folder / "clean.csv", (r for r in records if r.label in held))
    noisy = [r for r in records if r.label not in held]
    for index in random.choice(len(noisy), round(FLIPPED * len(noisy)), replace=False):
        noisy[index] = noisy[index]._replace(label=random.choice(kept[kept != noisy[index].label]))
    write_table(folder / "noisy.csv", noisy)


def main(root: Path, size: int, epochs: float, folder: Path) -> None:
    print_hardware()
    write_tables(root / "train", folder)
    print_row("Head", "Held-out Recall@1 / mAP", "Test Recall@1 / mAP")
    for name, options in HEADS.items():
        nearkin.train(
            folder / "noisy.csv",
            folder / name,
            recipe="quick",
            size=size,
            epochs=epochs,
            holdout=0,
            **options,
        )
        scores = (
            nearkin.evaluate(folder / name, data) for data in (folder / "clean.csv", root / "test")
        )
        print_row(name, *(f"{100 * m['recall_at_1']:.1f} / {100 * m['map']:.1f}" for m in scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=float, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.root, given.size, given.epochs, Path(scratch))
