"""A gallery on real cows: python benchmarks/gallery_answers.py DATA MODEL [CHECK…]

DATA holds cattle/, and MODEL trained on cattle/train.csv. See docs/results/galleries.md.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

import nearkin
from harness import add_keep, print_row, runs_folder
from kmeans_data import unit
from nearkin.embedding.folder import read_embed_folder
from nearkin.galleries.scoring import best_identities
from nearkin.galleries.snapshot import Follower

HERDS, HERD_SIZE = 20, 26
RATES = (0.01, 0.05)


class Photos(NamedTuple):
    vectors: np.ndarray
    cows: np.ndarray
    days: np.ndarray

    def where(self, mask: np.ndarray) -> "Photos":
        return Photos(*(part[mask] for part in self))

    def plus(self, other: "Photos") -> "Photos":
        return Photos(*map(np.concatenate, zip(self, other, strict=True)))


def embed(model: Path, table: Path, folder: Path) -> Photos:
    if not folder.exists():
        nearkin.embed(model, table, folder)
    stored = read_embed_folder(folder)
    vectors, catalog = stored.vectors, stored.catalog
    records = list(catalog)
    cows, days = [each.label for each in records], [each.group for each in records]
    return Photos(np.array(vectors), np.array(cows), np.array(days))


def herds(test: Photos) -> Iterator[tuple[Photos, Photos, Photos]]:
    """A herd without each cow's last day, those last days, and the other cows."""
    last_days = {cow: max(test.days[test.cows == cow]) for cow in set(test.cows)}
    is_last = test.days == [last_days[cow] for cow in test.cows]
    for seed in range(HERDS):
        cows = np.random.default_rng(seed).choice(sorted(last_days), HERD_SIZE, replace=False)
        is_known = np.isin(test.cows, cows)
        yield test.where(is_known & ~is_last), test.where(is_known & is_last), test.where(~is_known)


def answer(gallery: nearkin.Gallery, photos: Photos) -> tuple[np.ndarray, np.ndarray]:
    """As `identify` does after embedding: each photo's best score, and whether it is right."""
    index = Follower(gallery.folder).latest().index
    found = [best_identities(index, scanned, 1) for scanned in index.scan(photos.vectors)]
    cows = [index.cell("label", each.rows[0]) for each in found]
    return np.array([each.scores[0] for each in found]), photos.cows == cows


def thresholds(model: Path, train: Photos, test: Photos, folder: Path) -> None:
    gallery = nearkin.Gallery.create(folder / "herd", model)
    print_row("Enrolled", "Promised", "Strangers accepted", "Worst herd", "Named right")
    for name, chosen in {
        "26 new cows": lambda herd: herd,
        "Those and the 41 training cows": lambda herd: herd.plus(train),
    }.items():
        shares = []
        for herd, later, strangers in herds(test):
            gallery.remove(list(gallery.labels()))
            gallery.add_vectors(chosen(herd).vectors, chosen(herd).cows)
            levels = [[gallery.calibrate(false_accept_rate=rate)["threshold"]] for rate in RATES]
            scores, is_right = answer(gallery, later)
            accepted = answer(gallery, strangers)[0] >= levels
            shares.append([accepted.mean(1), (is_right & (scores >= levels)).mean(1)])
        print_shares(name, shares)
    gallery.remove(list(gallery.labels()))
    gallery.add_vectors(train.vectors, train.cows)
    for rate in RATES:
        info = gallery.calibrate(false_accept_rate=rate)
        accepted = np.mean(answer(gallery, test)[0] >= info["threshold"])
        name = f"Training cows alone ({info['threshold_basis']})"
        print_row(name, f"{rate:.0%}", f"{accepted:.1%}", "", "")


def plain(_: Path, train: Photos, test: Photos, folder: Path) -> None:
    """The nearest image's label, from a quantile of each enrolled photo's best other cow."""
    shares = []
    for herd, later, strangers in herds(test):
        others = np.where(herd.cows[:, None] == herd.cows, -1, herd.vectors @ herd.vectors.T)
        levels = np.quantile(others.max(1), 1 - np.array(RATES))[:, None]
        known, unknown = (asked.vectors @ herd.vectors.T for asked in (later, strangers))
        is_named = (herd.cows[known.argmax(1)] == later.cows) & (known.max(1) >= levels)
        shares.append([(unknown.max(1) >= levels).mean(1), is_named.mean(1)])
    print_shares("26 new cows, by the nearest image and a plain quantile", shares)


def print_shares(name: str, shares: list[list[np.ndarray]]) -> None:
    """`shares` is (herds, accepted or named, rates)."""
    for rate, (accepted, named) in zip(RATES, np.transpose(shares), strict=True):
        figures = (accepted.mean(), accepted.max(), named.mean())
        print_row(name, f"{rate:.0%}", *(f"{figure:.1%}" for figure in figures))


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


def rules(_: Path, train: Photos, test: Photos, folder: Path) -> None:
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


def groups(_: Path, train: Photos, test: Photos, folder: Path) -> None:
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


CHECKS = {check.__name__: check for check in (thresholds, plain, rules, groups)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    add_keep(parser)
    arguments = parser.parse_args()
    with runs_folder(arguments.keep) as kept, tempfile.TemporaryDirectory() as scratch:
        train, test = (
            embed(arguments.model, arguments.data / f"cattle/{part}.csv", kept / part)
            for part in ("train", "test")
        )
        for check in arguments.checks:
            CHECKS[check](arguments.model, train, test, Path(scratch))


if __name__ == "__main__":
    main()
