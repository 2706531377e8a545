"""Accuracy on real photos: python benchmarks/accuracy.py DATA CHECK… [--keep DIR] [-- FLAGS]

DATA holds cattle/ and grocery/. FLAGS are added to `nearkin train`. See docs/results/accuracy.md.
"""

import argparse
import shlex
import sys
import time
from pathlib import Path

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.cli import main as run_command
from nearkin.data.readers import read_catalog
from quality import score

DINOV2 = "--backbone facebook/dinov2-small"
RESNET = "--backbone resnet18.a1_in1k --size 96 --epochs 6"
CHECKS = {
    "cattle-default": ("cattle/train.csv", ""),
    "grocery-default": ("grocery/train", ""),
    "cattle": ("cattle/train.csv", "--recipe accurate"),
    "cattle-resnet": ("cattle/train.csv", RESNET),
    "cattle-trials": ("cattle/train.csv", f"{RESNET} --trials 4"),
    "grocery": ("grocery/train", "--recipe accurate"),
    "grocery-neck": ("grocery/train", f"{DINOV2} --tune neck --size 98"),
    "grocery-neck-no-labels": ("grocery/train", f"{DINOV2} --tune neck --size 98 --method vicreg"),
    "grocery-no-labels": ("grocery/train", f"{DINOV2} --method vicreg --size 98 --epochs 3"),
}


def score_cattle(run: Path, root: Path) -> tuple[str, int]:
    test = root / "cattle/test.csv"
    metrics = nearkin.evaluate(run, test)
    return f"{100 * metrics['recall_at_1']:.1f} / {100 * metrics['map']:.1f}", len(
        read_catalog(test)
    )


def score_grocery(run: Path, root: Path) -> tuple[str, int]:
    test = read_catalog(root / "grocery/test")
    return score(nearkin.load(run).embed(map(test.image, range(len(test)))), test), len(test)


def measure(check: str, root: Path, run: Path, more_flags: list[str]) -> None:
    """Times are CPU seconds, which other programs on the machine disturb less than the clock."""
    data, flags = CHECKS[check]
    command = ["train", str(root / data), "--out", str(run)]
    command += ["--holdout", "0"] if flags else []
    command += [*flags.split(), *more_flags]
    print(f"nearkin {shlex.join(command)}", flush=True)
    started = time.process_time()
    if status := run_command(command):
        sys.exit(status)
    trained = time.process_time()
    figures, images = (score_cattle if "cattle" in data else score_grocery)(run, root)
    embedding = (time.process_time() - trained) / images * len(read_catalog(root / data))
    print_row(check, figures, round(trained - started), round(embedding))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    add_keep(parser)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:end])
    print_hardware()
    print_row("Check", "Recall@1 / mAP", "Training seconds", "Seconds to embed as many images")
    with runs_folder(arguments.keep) as folder:
        for check in arguments.checks:
            measure(check, arguments.data, folder / check, sys.argv[end + 1 :])


if __name__ == "__main__":
    main()
