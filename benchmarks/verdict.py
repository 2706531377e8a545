"""Whether a run's verdict holds on other identities: python benchmarks/verdict.py DATA PART…

DATA holds cattle/ and, for `alarms`, omniglot/. See docs/results/accuracy.md.

halves   ten runs on random halves of all the cows, each checked on the other half
folders  the same cows without their dates
harm     a run with a huge rate
alarms   a run on Omniglot, which has no bursts
"""

import argparse
import csv
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder

QUICK = {"recipe": "quick", "size": 64, "epochs": 4}
SEEDS = range(10, 20)  # the estimate was designed on the halves of seeds 0 to 9


def write_halves(root: Path, seed: int, folder: Path) -> list[Path]:
    rows = []
    for name in ("train.csv", "test.csv"):
        with (root / "cattle" / name).open() as file:
            rows += csv.DictReader(file)
    cows = np.random.default_rng(seed).permutation(sorted({row["label"] for row in rows}))
    tables = [folder / f"cows-{seed}-{side}.csv" for side in "ab"]
    for table, half in zip(tables, np.split(cows, 2), strict=True):
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["path", "label", "date"])
            writer.writeheader()
            own = (row for row in rows if row["label"] in half)
            writer.writerows(row | {"path": root / "cattle" / row["path"]} for row in own)
    return tables


def check(run: Path, summary: dict[str, Any], other: Path) -> tuple[bool, float, float, float]:
    """Whether the interval covers, its width, the error, and the kept model's lead on the last."""
    truth = last = 100 * nearkin.evaluate(run, other)["recall_at_1"]
    if summary["kept_step"] != summary["total_steps"]:
        last = 100 * nearkin.evaluate(run / "last.safetensors", other)["recall_at_1"]
    expected = 100 * summary["expected_recall_at_1"]
    low, high = (100 * end for end in summary["expected_recall_at_1_interval"])
    alone = 100 * summary["after"]["recall_at_1"]
    figures = (f"{value:.1f}" for value in (alone, expected, low, high, truth, last))
    print_row(run.name, *figures, summary["expected"]["has_bursts"])
    return low <= truth <= high, high - low, abs(expected - truth), truth - last


def halves(root: Path, folder: Path) -> None:
    results = []
    for seed in SEEDS:
        own, other = write_halves(root, seed, folder)
        run = folder / f"half-{seed}"
        results.append(check(run, nearkin.train(own, run, **QUICK), other))
    covers, widths, errors, leads = zip(*results, strict=True)
    shortfall = abs(min(0, *leads))
    print(
        f"Covers in {sum(covers)} of 10. Median width {median(widths):.1f}, median error "
        f"{median(errors):.1f}. At worst the kept model is {shortfall:.1f} below the last."
    )


def folders(root: Path, folder: Path) -> None:
    own, other = write_halves(root, SEEDS[0], folder)
    (bare := folder / "bare").mkdir(exist_ok=True)
    with own.open() as file:
        for cow in {Path(row["path"]).parent for row in csv.DictReader(file)}:
            if not (bare / cow.name).exists():
                (bare / cow.name).symlink_to(cow)
    check(folder / "folders", nearkin.train(bare, folder / "folders", **QUICK), other)


def harm(root: Path, folder: Path) -> None:
    own, other = write_halves(root, SEEDS[0], folder)
    summary = nearkin.train(own, folder / "harm", **QUICK, lr=1.0)
    check(folder / "harm", summary, other)
    print(f"Kept step {summary['kept_step']} of {summary['total_steps']}.")


def alarms(root: Path, folder: Path) -> None:
    summary = nearkin.train(
        root / "omniglot/train", folder / "omniglot", recipe="quick", size=32, epochs=1
    )
    check(folder / "omniglot", summary, root / "omniglot/test")
    print(f"Warnings: {summary['warnings']}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (halves, folders, harm, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    add_keep(parser)
    asked = parser.parse_args()
    print_hardware()
    print_row("Run", "Held out alone", "Expected", "Low", "High", "Truth", "Last model", "Bursts")
    with runs_folder(asked.keep) as kept:
        for name in asked.parts:
            parts[name](asked.root.resolve(), kept)
