"""Scoring and grouping real cows by their vectors: python benchmarks/cow_vectors.py DATA MODEL

DATA holds cattle/, and MODEL trained on cattle/train.csv. See docs/results/naming.md.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

import nearkin
from harness import print_row
from kmeans_data import unit
from nearkin.data.readers import read_catalog

HERDS, HERD_SIZE = 20, 26


class Photos(NamedTuple):
    vectors: np.ndarray
    cows: np.ndarray
    days: np.ndarray

    def where(self, mask: np.ndarray) -> "Photos":
        return Photos(*(part[mask] for part in self))


def embed(model: Path, table: Path) -> Photos:
    files, cows, days = zip(
        *((table.parent / r.path, r.label, r.group) for r in read_catalog(table)), strict=True
    )
    return Photos(nearkin.load(model).embed(files), np.array(cows), np.array(days))


def herds(test: Photos) -> Iterator[tuple[Photos, Photos, Photos]]:
    """A herd without each cow's last day, those last days, and the other cows."""
    last_days = {cow: max(test.days[test.cows == cow]) for cow in set(test.cows)}
    is_last = test.days == [last_days[cow] for cow in test.cows]
    for seed in range(HERDS):
        cows = np.random.default_rng(seed).choice(sorted(last_days), HERD_SIZE, replace=False)
        is_known = np.isin(test.cows, cows)
        yield test.where(is_known & ~is_last), test.where(is_known & is_last), test.where(~is_known)


def mean_of_nearest(cosines: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    nearest = np.argsort(-cosines)[:, :5]
    lengths = np.linalg.norm(vectors[nearest].cumsum(1), axis=2)
    return (np.take_along_axis(cosines, nearest, 1).cumsum(1) / lengths).max(1)


# From (photos, one cow's images) cosines and that cow's vectors to each photo's score.
RULES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "The nearest image": lambda cosines, _: cosines.max(1),
    "The mean of the 3 best cosines": lambda cosines, _: np.sort(cosines)[:, -3:].mean(1),
    "The mean image": lambda cosines, vectors: cosines.sum(1) / np.linalg.norm(vectors.sum(0)),
    "The mean of the 1 to 5 nearest images": mean_of_nearest,
}


def rules(test: Photos) -> None:
    """Each rule gets the threshold that accepts exactly 5% of the real strangers."""
    print_row("Score", "Right cow first", "Named right, with 5% of strangers accepted")
    for name, rule in RULES.items():
        shares = []
        for herd, later, strangers in herds(test):
            cows = np.unique(herd.cows)
            each_cow = [herd.vectors[herd.cows == cow] for cow in cows]
            known, unknown = (
                np.array([rule(asked.vectors @ own.T, own) for own in each_cow])
                for asked in (later, strangers)
            )
            is_right = cows[known.argmax(0)] == later.cows
            is_named = known.max(0) >= np.quantile(unknown.max(0), 0.95)
            shares.append([is_right.mean(), (is_right & is_named).mean()])
        print_row(name, *(f"{share:.1%}" for share in np.mean(shares, 0)))


def groups(test: Photos, folder: Path) -> None:
    np.save(folder / "cows.npy", unit(test.vectors))
    print_row("Method", "Groups", "Adjusted Rand index, mean of 5 seeds")
    for name, count in {"Without --clusters": None, "k-means": len(set(test.cows))}.items():
        figures = []
        for seed in range(5):
            found = nearkin.cluster(folder / "cows.npy", folder / "out", clusters=count, seed=seed)
            labels = np.load(folder / "out/labels.npy")
            figures.append([found["clusters"], adjusted_rand_score(test.cows, labels)])
        clusters, index = np.mean(figures, 0)
        print_row(name, round(clusters), f"{index:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    test = embed(arguments.model, arguments.data / "cattle/test.csv")
    rules(test)
    with tempfile.TemporaryDirectory() as scratch:
        groups(test, Path(scratch))


if __name__ == "__main__":
    main()
