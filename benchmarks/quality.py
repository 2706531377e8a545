"""Retrieval quality with default settings: python benchmarks/quality.py DATA [omniglot] [grocery]

DATA holds omniglot/ and grocery/, each with train/ and test/. See docs/results/accuracy.md.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import nearkin
from harness import print_hardware, print_row, timed
from nearkin.data.catalog import Catalog
from nearkin.data.readers import read_catalog

SETTINGS = {"omniglot": {"size": 64, "epochs": 3}, "grocery": {"size": 96, "epochs": 6}}


def score(vectors: Any, test: Catalog, gallery: Any = None) -> str:
    """Recall@1 / mAP. Grocery's test_* files query its train_* files; else each queries the others.

    `gallery` holds another model's embeddings of the same images.
    """
    gallery, labels = vectors if gallery is None else gallery, test.labels.codes
    names = [Path(path).name for path in test.paths]
    asks, answers = (np.array([n.startswith(p) for n in names]) for p in ("test_", "train_"))
    sides = [vectors[asks], labels[asks], gallery[answers], labels[answers]]
    if not asks.any():  # a camera for each image leaves out only the query itself
        sides = [vectors, labels, gallery, labels, *[np.arange(len(test))] * 2]
    groups = {}
    if test.group_column:  # the same cow on the same day does not count
        groups = dict.fromkeys(("query_groups", "gallery_groups"), test.groups.codes)
    metrics = nearkin.retrieval_metrics(*sides, **groups)
    return f"{100 * metrics['recall_at_1']:.1f} / {100 * metrics['map']:.1f}"


def main(root: Path, names: list[str]) -> None:
    print_hardware()
    print_row("Data", "Recall@1 / mAP", "Training seconds")
    for name in names or SETTINGS:
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder) / "run"
            _, seconds = timed(
                nearkin.train,
                root / name / "train",
                run,
                recipe="quick",
                holdout=0,
                **SETTINGS[name],
            )
            test = read_catalog(root / name / "test")
            vectors = nearkin.load(run).embed(map(test.image, range(len(test))))
        print_row(name, score(vectors, test), round(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
