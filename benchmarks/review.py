"""What a gallery gains from 20 reviews a day. See docs/results/review.md.

    python benchmarks/review.py DATA/cattle/test.csv MODEL [--details off] [--plot FILE.png]

Each herd is enrolled by every cow's first day. The later days are then asked in turn, each scored
before the true labels answer that day's reviews. MODEL trained on other cows.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from naming import KNOWN_COWS, Bench, Photos, read_photos
from remembering import forget_matches, remember_work

import nearkin
from harness import print_row
from nearkin.galleries.reviewing.keeping import Limits

REVIEWS = 20
NONE, RANDOM, USEFUL = WAYS = ("No reviews", "20 random reviews", "The 20 most useful")
COLOURS = ("#8793a1", "#e08a00", "#1f5cc2")
LIMITS = Limits(megabytes=1000, days=30)
RESAMPLES = 2000


class Outcome(NamedTuple):
    """Of one photo. It is a `hit` if it got its own name; or for a stranger's, any name."""

    way: str
    herd: int
    day: str
    cow: str
    is_stranger: bool
    hit: bool


def answer_reviews(gallery, cases: list[dict], cows: dict[str, str], herd: set[str]) -> list[int]:
    """As a person would: by a group's first photo, with the photos of other cows unticked.

    The answers of a day are one change, so that the gallery calibrates once. Returns the number of
    cases, and of the photos that were shown, unticked and enrolled.
    """
    enrolled, discarded, shown = {}, [], 0
    for case in cases:
        if case["kind"] != "photos":  # no label here is wrong
            gallery.review.dismiss(case["key"])
            continue
        ids = np.array(case["ids"])
        entries = gallery._backend.read(lambda view, ids=ids: view.entries(ids))
        truth = np.array([cows[entry.record.path] for entry in entries])
        ticked = ids[truth == truth[0]].tolist()
        shown += len(ids)
        if truth[0] in herd:
            enrolled |= dict.fromkeys(ticked, str(truth[0]))
        else:
            discarded += ticked
    if discarded:
        gallery.review.discard(discarded)
    if enrolled:
        gallery.review.enrol(list(enrolled), list(enrolled.values()))
    return [len(cases), shown, shown - len(enrolled) - len(discarded), len(enrolled)]


def replay(bench: Bench, model: Path, photos: Photos, seed: int, details: str) -> Iterator[Outcome]:
    cows = {photo.path: photo.label for photo in photos}
    first = {p.label: p.group for p in sorted(photos, key=lambda p: p.group, reverse=True)}
    random = np.random.default_rng(seed)
    herd = set(random.choice(sorted(first), round(KNOWN_COWS * len(first)), False))
    enrolled = {p for p in photos if p.label in herd and p.group == first[p.label]}
    start = bench.enrol(model, [p for p in photos if p in enrolled])
    start.calibrate(details=details)
    later = [p for p in photos if p not in enrolled]
    days = sorted({p.group for p in later})
    for way in WAYS:
        start.copy(folder := bench.place())
        gallery = nearkin.Gallery.open(folder)
        for day in days:
            asked = [p for p in later if p.group == day]
            with gallery._desk.keeper.running(None if way == NONE else LIMITS):
                answers = gallery.identify(bench.table(asked), k=1)
            for photo, answer in zip(asked, answers, strict=True):
                is_stranger = photo.label not in herd
                hit = answer["label"] is not None if is_stranger else answer["label"] == photo.label
                yield Outcome(way, seed, day, photo.label, is_stranger, hit)
            if way != NONE and day != days[-1]:
                cases = gallery.review.cases(limit=len(photos))["cases"]
                order = random.permutation(len(cases)) if way == RANDOM else range(len(cases))
                chosen = [cases[place] for place in order[:REVIEWS]]
                bench.rows[way].append(answer_reviews(gallery, chosen, cows, herd))
            forget_matches()
        print(seed, way, len(gallery), gallery.info()["details_count"], file=sys.stderr, flush=True)


def gain(known: np.recarray, way: str, over: str) -> str:
    """Herds share their cows, so the interval comes from drawing cows again."""
    own, other = known[known.way == way], known[known.way == over]  # the same photos, in order
    differences = own.hit.astype(int) - other.hit
    cows = np.unique(own.cow, return_inverse=True)[1]
    sums, counts = np.bincount(cows, differences), np.bincount(cows)
    draws = np.random.default_rng(0).integers(len(sums), size=(RESAMPLES, len(sums)))
    low, high = 100 * np.quantile(sums[draws].sum(1) / counts[draws].sum(1), [0.025, 0.975])
    herds = (f"{100 * differences[own.herd == herd].mean():+.1f}" for herd in np.unique(own.herd))
    return f"{100 * differences.mean():+.1f} ({low:+.1f} to {high:+.1f}); herds {', '.join(herds)}"


def report(outcomes: np.recarray, bench: Bench) -> None:
    known, strangers = outcomes[~outcomes.is_stranger], outcomes[outcomes.is_stranger]
    last_days = np.unique(known.day)[-4:]
    print_row("", "Named right", "On the last four days", "Strangers named (worst herd)")
    for way in WAYS:
        own, others = known[known.way == way], strangers[strangers.way == way]
        worst = max(others.hit[others.herd == herd].mean() for herd in np.unique(others.herd))
        late = own.hit[np.isin(own.day, last_days)].mean()
        print_row(
            way, f"{own.hit.mean():.1%}", f"{late:.1%}", f"{others.hit.mean():.2%} ({worst:.2%})"
        )
    for over in (NONE, RANDOM):
        print(f"Points gained over {over.lower()}: {gain(known, USEFUL, over)}")
    for way, rows in bench.rows.items():
        cases, shown, unticked, enrolled = np.sum(rows, 0)
        print(
            f"{way}: {shown / cases:.1f} photos a review, of which {unticked / shown:.1%} were "
            f"unticked and {enrolled / shown:.0%} enrolled."
        )


def plot(outcomes: np.recarray, path: Path) -> None:
    """Days with few photos are left out, as they would be mostly noise."""
    days, counts = np.unique(outcomes.day[~outcomes.is_stranger], return_counts=True)
    days = days[counts > counts.mean() / 4]
    figure = Figure(figsize=(7, 4.8), layout="constrained")
    panels = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for axes, is_stranger in zip(panels, (False, True), strict=True):
        for way, colour in zip(WAYS, COLOURS, strict=True):
            own = outcomes[(outcomes.way == way) & (outcomes.is_stranger == is_stranger)]
            shares = [own.hit[own.day == day].mean() for day in days]
            axes.plot([day[5:] for day in days], shares, "o-", color=colour, label=way, ms=4)
        axes.set(ylabel="Strangers named" if is_stranger else "Known photos named right", ylim=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    panels[1].axhline(0.01, color="black", linestyle=":", linewidth=1)
    panels[1].set(xlabel="Day", ylim=(0, max(0.03, panels[1].get_ylim()[1])))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--herds", type=int, default=5)
    parser.add_argument("--details", choices=("auto", "on", "off"), default="auto")
    parser.add_argument("--plot", type=Path, help="a PNG file to draw the days in")
    arguments = parser.parse_args()
    logging.getLogger("nearkin").setLevel(logging.ERROR)
    remember_work()
    photos = read_photos(arguments.data)
    with tempfile.TemporaryDirectory() as folder:
        bench, outcomes = Bench(Path(folder)), []
        for seed in range(arguments.herds):
            outcomes += replay(bench, arguments.model, photos, seed, arguments.details)
            table = np.rec.fromrecords(outcomes, names=Outcome._fields)
            print(f"\nAfter {seed + 1} of {arguments.herds} herds")
            report(table, bench)
            if arguments.plot:
                plot(table, arguments.plot)


if __name__ == "__main__":
    main()
